"""A stream of the messages of a Kafka topic, each of which is one row."""
