model: Hawkes
description: "A Hawkes process with exponential kernels, fitted by maximum likelihood"

kernels: 3

# Search space for `stcli tune`
search:
  kernels: {low: 1, high: 5}
