"""Reading, rewriting and running the netlists of ngspice."""
