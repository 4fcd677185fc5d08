"""Encoders, which turn packed tokens into packed hidden states, and the loading of pretrained checkpoints."""
