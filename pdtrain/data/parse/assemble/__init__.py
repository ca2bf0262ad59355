"""The kernels that turn the tokens of rows into keys, numbers and labels."""
