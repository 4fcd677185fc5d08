"""From packed tokens to packed states."""
