"""Input without an end: files as they appear, or the messages of a Kafka topic."""
