"""Bytes to pixels: headers, images, truth and records."""
