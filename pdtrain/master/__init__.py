"""The master: membership, leases, epochs and checkpoints."""
