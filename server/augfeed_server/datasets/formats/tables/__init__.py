"""Formats whose columns or keys are known by their names: CSV, JSON Lines, Parquet and WebDataset."""
