"""Asking a job for its status, a save or a stop, and the findings."""
