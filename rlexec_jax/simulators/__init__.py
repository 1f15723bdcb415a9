"""Worlds that run on the host, in worker processes. Nothing here imports JAX."""
