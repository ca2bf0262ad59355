"""Sparse rows, dense blocks and their optimizer rules."""
