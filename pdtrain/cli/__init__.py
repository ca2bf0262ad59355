"""Commands and their views."""
