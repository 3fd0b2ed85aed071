"""A blend of other models by step and quantile, fitted on their validation forecasts."""
