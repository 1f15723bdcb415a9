"""Runs: limits, stopping, save cadence and results."""
