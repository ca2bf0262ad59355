"""The on-disk format of a model and its place in the data."""
