"""The rates that a machine with a GPU and 16 cores should reach, each beside its mark."""
