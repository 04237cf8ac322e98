"""Show findings to a person."""
