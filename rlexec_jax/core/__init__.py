"""Protocols, spaces, transitions and the quality rule. No I/O."""
