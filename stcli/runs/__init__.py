"""Run directories: training into one, its record, and scoring and forecasting from it."""
