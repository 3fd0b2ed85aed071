model: ARIMA
description: ARIMA with a mean, for each node

order: [6, 0, 1]
seasonal_order: [0, 0, 0, 0]
closeness_len: 24

# Search space for `stcli tune`
search:
  order: [[2, 0, 1], [6, 0, 1], [12, 0, 1], [3, 1, 2], [6, 1, 1]]
