model: GeoMAN
description: "LSTMs with attention over features, nodes and steps; one network for all nodes"

# Published architecture
n_stacked_layers: 2
n_hidden_units: 128
geo_weight: 0.2

# Training settings, selected on the validation split
closeness_len: 4
period_len: 4
trend_len: 4
normalize: seasonal
profile_days: 8
profile_smoothing: 15
profile_by: kind
shared_spread: false
stretch: 4
with_calendar: true
with_weather: true
dropout: 0.3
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
