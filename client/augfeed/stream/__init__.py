"""A job's streams, and the order in which their batches reach the trainer."""
