model: LSTM
description: "All nodes as the features of one LSTM"

# Published architecture
num_layers: 2
num_units: 512

# Training settings, selected on the validation split
closeness_len: 6
period_len: 0
trend_len: 0
normalize: seasonal
profile_days: 8
profile_smoothing: 15
profile_by: kind
shared_spread: true
stretch: null
lr: 0.002
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.99
batch_size: 16
max_epoch: 5

# Search space for `stcli tune`
search:
  lr: {low: 0.0005, high: 0.006, log: true}
  batch_size: [8, 16, 32]
  weight_averaging: [0.9, 0.98, 0.995]
