"""Labelled texts, with no knowledge of tasks: reading them, spelling their labels, splitting and comparing them."""
