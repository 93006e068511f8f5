"""Replicas on a Ray cluster. Only `actors` imports Ray, which is an extra."""
