"""What the master does for a stream: it logs the input that arrives, and forgets what is old."""
