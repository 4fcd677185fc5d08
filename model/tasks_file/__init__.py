"""Reads a tasks file and the tables that it names into each task's checked examples."""
