"""A reader for each format, and the choice among them."""
