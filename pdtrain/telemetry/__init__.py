"""Timers, metrics and logs."""
