"""The version of the rules that turn files into examples, and texts into tokens.

A search stores the version that it began with, and is always read by that one, so that its trials stay comparable.
"""

FIRST_READING, LATEST_READING = 1, 2
