"""A feed's ground truth in COCO's form, for scoring a detector."""
