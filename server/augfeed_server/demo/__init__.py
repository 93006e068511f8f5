"""The demo, and the generated datasets that it serves."""
