"""From a config to scores: load the task, then clone, fit, predict and score for each fold."""
