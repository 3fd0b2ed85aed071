model: ST_MGCN
description: "Context-gated LSTMs, fused by a convolution over several graphs"

# Published architecture
lstm_layers: 3
lstm_units: 64
gcl_k: 2
gcl_l: 1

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
with_calendar: true
with_weather: true
dropout: 0.1
lr: 0.004
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: 4
max_epoch: 3

# Search space for `stcli tune`
search:
  lr: {low: 0.001, high: 0.012, log: true}
  batch_size: [2, 4, 8]
  weight_averaging: [0.9, 0.98, 0.995]
