"""From a space file to the config of each trial."""
