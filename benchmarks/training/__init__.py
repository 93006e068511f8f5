"""How fast a real model trains with each source of batches."""
