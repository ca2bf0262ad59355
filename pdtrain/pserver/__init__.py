"""The parameter server: holds a share of the model and applies gradients."""
