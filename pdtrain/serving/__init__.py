"""A checkpoint without a cluster: predict, eval and export."""
