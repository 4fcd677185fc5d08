"""Cores, devices, number formats and running out of memory."""
