"""What `launch --from` keeps of its source when the inputs change, and how the source scores."""
