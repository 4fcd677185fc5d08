"""Which trials run and which are kept: records, the study, the sampler, early stopping and finalists."""
