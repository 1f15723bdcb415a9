"""The configuration, and the objects that its names stand for."""
