"""File formats, and how their records become tasks and batches."""
