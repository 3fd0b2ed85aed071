"""STBoost: one boosted model for all nodes, fitted on their residuals from a seasonal baseline."""
