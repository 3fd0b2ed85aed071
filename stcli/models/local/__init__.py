"""Models that are fitted to each node and channel separately."""
