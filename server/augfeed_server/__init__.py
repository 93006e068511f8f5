"""The feeder: datasets, the prefetch queue, its workers and the gRPC service."""
