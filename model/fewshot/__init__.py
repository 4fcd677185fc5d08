"""Prototypical networks (Snell et al., 2017): each class is represented by the mean of its examples' vectors."""
