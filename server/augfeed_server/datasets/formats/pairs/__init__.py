"""Stereo and flow."""
