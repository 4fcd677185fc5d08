"""What is made from a search's results: ensembles, the data for distillation, and the report."""
