"""Chooses and checks the GPUs."""
