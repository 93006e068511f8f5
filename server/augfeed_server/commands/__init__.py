"""One file for each command of `augfeed`."""
