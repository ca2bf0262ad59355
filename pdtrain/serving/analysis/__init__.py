"""How good a model is: by segment, in calibration, by input, and beside other models."""
