"""From rows to a batch: its memory, normalising and padding."""
