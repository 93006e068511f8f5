"""Caffe's lists and LMDBs."""
