"""Step, iteration and chunk, and their placement on devices."""
