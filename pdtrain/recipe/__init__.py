"""The recipe: its schema, how it is read and written, and which keys may change."""
