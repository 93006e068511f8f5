"""Recipes, plans and renderers: arrays in, arrays out."""
