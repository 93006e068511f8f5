"""Semantic labels and depth: a picture, and a file with a value for each of its pixels."""
