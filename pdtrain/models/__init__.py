"""Layers and the model zoo."""
