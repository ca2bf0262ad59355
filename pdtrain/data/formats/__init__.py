"""The input formats. Each says how a file is laid out, and cuts its records into tokens."""
