"""Where a search is kept: its folder, MLflow, and the publisher that copies from the one to the other."""
