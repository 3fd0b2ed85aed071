"""Read the tables of `future_covariates_file` and `past_covariates_file`: their times, nodes, values and slots."""
