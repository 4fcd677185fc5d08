"""Runs trials on Ray. It returns values and raises errors: it prints nothing and handles no signal."""
