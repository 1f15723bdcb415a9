"""Parameters, targets, and the worlds that measure a design."""
