"""Which files belong together: splits, lists, and the image of each label."""
