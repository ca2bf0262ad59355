"""Using a `two_tower` model: its vectors, and the best items for a query."""
