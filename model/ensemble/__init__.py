"""Chooses an ensemble from stored predictions, and says how far its scores can be trusted."""
