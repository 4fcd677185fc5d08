"""Plumbing that knows nothing of searches: errors, formatting, streams and process-wide settings."""
