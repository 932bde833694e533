"""Results to files, a chunk at a time and atomically."""
