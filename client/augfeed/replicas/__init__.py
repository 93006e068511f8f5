"""The feeders of one job: finding them, sharing out the work, and leaving those that hang."""
