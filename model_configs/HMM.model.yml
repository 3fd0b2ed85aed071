model: HMM
description: A Gaussian hidden Markov model for each node

num_components: 8
n_iter: 100
closeness_len: 12

# Search space for `stcli tune`
search:
  num_components: {low: 2, high: 16}
  closeness_len: {low: 2, high: 24}
