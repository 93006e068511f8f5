"""What an operator sees of a feeder: health, rates, a verdict in words, and the status page."""
