"""From packed states to one output per example."""
