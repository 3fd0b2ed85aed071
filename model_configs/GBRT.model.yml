model: GBRT
description: Gradient-boosted least-squares trees for each node, on its own windows

n_estimators: 100
max_depth: 3
learning_rate: 0.1
reg_lambda: 0
closeness_len: 6
period_len: 7
trend_len: 4

# Search space for `stcli tune`
search:
  n_estimators: {low: 50, high: 400, log: true}
  max_depth: {low: 2, high: 6}
  learning_rate: {low: 0.02, high: 0.4, log: true}
