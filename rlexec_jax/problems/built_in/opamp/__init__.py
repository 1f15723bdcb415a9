"""A two-stage Miller op-amp, simulated as SPICE would: operating point, then small signals."""
