"""Prototypical networks: a class is the mean of its examples' vectors."""
