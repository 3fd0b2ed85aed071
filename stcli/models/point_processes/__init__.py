"""Temporal point processes: models of the time until the next event."""
