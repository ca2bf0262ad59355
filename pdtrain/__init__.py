"""Train models with huge sparse embedding tables on a parameter-server cluster."""

__version__ = "0.1.0"
