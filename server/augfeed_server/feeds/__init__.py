"""A feed is a dataset under a recipe: a pure function from a block number to rendered samples."""
