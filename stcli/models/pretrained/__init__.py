"""Zero-shot models, whose weights were learned from other data."""
