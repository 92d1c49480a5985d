"""Guards and plain functions, as things to attack."""
