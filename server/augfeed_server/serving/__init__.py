"""From rendered blocks to trainers: the prefetch queue, its workers and the gRPC service."""
