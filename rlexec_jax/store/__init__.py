"""What a model keeps on disk."""
