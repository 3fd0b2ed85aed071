"""Metrics, which stream over batches of forecasts, and the statistical tests of their differences."""
