model: HM
description: "Historical mean: the average of the closeness, period and trend windows"

closeness_len: 0
period_len: 0
trend_len: 4

# Search space for `stcli tune`
search:
  closeness_len: {low: 0, high: 3}
  period_len: {low: 0, high: 7}
  trend_len: {low: 1, high: 4}
