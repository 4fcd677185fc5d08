"""Runs a search: the driver, its workers and what it stores."""
