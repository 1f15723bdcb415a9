"""The `rlexec` command."""
