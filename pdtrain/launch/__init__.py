"""Where nodes run: local processes, Slurm, Ray and Kubernetes."""
