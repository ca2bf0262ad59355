"""The job directory, and files that appear whole or not at all."""
