"""The project that `rlexec init` writes: every other file of this package."""
