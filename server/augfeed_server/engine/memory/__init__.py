"""The queue's memory, and how feeds share it."""
