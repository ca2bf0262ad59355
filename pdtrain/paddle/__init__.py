"""PaddlePaddle's table config and saved tables."""
