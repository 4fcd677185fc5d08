"""Checks the model on a GPU against the CPU, and times it. Needs only what `model` imports."""
