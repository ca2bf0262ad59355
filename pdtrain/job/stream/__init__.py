"""What a stream stores beside any other job: its task log, and files that are kept short."""
