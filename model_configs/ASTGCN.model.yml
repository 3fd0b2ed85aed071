model: ASTGCN
description: "Graph convolutions under spatial and temporal attention, a component for each window"

# Published architecture
nb_block: 2
K: 3
nb_chev_filter: 64
nb_time_filter: 64

# Training settings, selected on the validation split
closeness_len: 6
period_len: 7
trend_len: 4
normalize: seasonal
profile_days: 8
profile_smoothing: 15
profile_by: kind
shared_spread: false
stretch: 4
lr: 0.004
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: 8
max_epoch: 4

# Search space for `stcli tune`
search:
  lr: {low: 0.001, high: 0.012, log: true}
  batch_size: [4, 8, 16]
  weight_averaging: [0.9, 0.98, 0.995]
