"""From texts to packed batches: tokens, their layout, and which rows each step trains on."""
