"""Sweeps: many trials in one program."""
