"""Trainers and clients to copy from. Run each from the repository's root, as `python -m examples.NAME`."""
