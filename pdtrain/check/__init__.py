"""A recipe against its data, tables and model."""
