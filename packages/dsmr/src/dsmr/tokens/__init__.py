"""Performance tokens."""
