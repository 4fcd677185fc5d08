"""Plumbing that knows nothing of models: atomic files, YAML, checked settings, the Hub and users' code."""
