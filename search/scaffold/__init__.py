"""From a user's files to a first tasks file and space."""
