"""Task heads, which turn an encoder's packed states into one output per example."""
