"""Records drawn field by field from a schema."""
