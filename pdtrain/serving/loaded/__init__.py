"""A loaded model's weights, and how they follow a job or a published folder."""
