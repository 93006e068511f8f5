"""Tells datasets apart whose truth differs where their fingerprints do not look."""
