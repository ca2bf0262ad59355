"""What a model is trained for and judged by: one file for each objective."""
