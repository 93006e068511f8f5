"""How rows leave a feeder: in gRPC's chunks, by shared memory, or on a GPU."""
