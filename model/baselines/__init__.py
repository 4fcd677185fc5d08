"""Simple models that a search must beat to be worth its time."""
