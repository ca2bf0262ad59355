"""Making a model the current one of a published folder, if it passes the gate."""
