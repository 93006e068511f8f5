"""Version 1 of the service, the recipes and the Caffe formats."""
