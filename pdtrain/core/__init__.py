"""What every folder shares: errors, kernels, batches, buckets and the dense layout."""
