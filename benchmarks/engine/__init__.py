"""Measures what limits one feeder."""
