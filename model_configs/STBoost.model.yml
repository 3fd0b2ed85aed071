model: STBoost
description: "One boosted model for all nodes, on the residuals from a seasonal baseline"

# Selected on the validation split
baseline_days: 8
recent_days: 7
n_estimators: 150
max_depth: 8
learning_rate: 0.08
max_samples: 1000000
with_weather: true

# Search space for `stcli tune`
search:
  n_estimators: {low: 50, high: 400, log: true}
  max_depth: {low: 4, high: 10}
  learning_rate: {low: 0.02, high: 0.2, log: true}
  baseline_days: {low: 2, high: 12}
