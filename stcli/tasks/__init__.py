"""Tasks: the data that is scored, its folds, and the form of its forecasts."""
