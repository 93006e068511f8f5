"""What fits a Loader to PyTorch, the training frameworks and COCO's scoring."""
