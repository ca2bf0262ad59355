"""The trainer: reads, pulls, computes and pushes for the lanes that it leases."""
