model: STMeta
description: "Graph-convolutional LSTMs, merged by attention over windows and graphs"

# Published architecture
st_method: GCLSTM
gcn_k: 1
gclstm_layers: 1
num_hidden_units: 64
temporal_merge: gal
temporal_merge_gal_units: 64
temporal_merge_gal_num_heads: 2
graph_merge: gal
graph_merge_gal_units: 64
graph_merge_gal_num_heads: 2
num_filter_conv1x1: 32
closeness_len: 6
period_len: 7
trend_len: 4

# Training settings, selected on the validation split
normalize: seasonal
profile_days: 8
profile_smoothing: 15
shared_spread: true
level_power: 0.3
local_scale: true
stretch: 1
with_calendar: true
with_weather: true
lr: 0.004
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: 8
max_epoch: 5

# Search space for `stcli tune`
search:
  lr: {low: 0.001, high: 0.012, log: true}
  batch_size: [4, 8, 16]
  weight_averaging: [0.9, 0.98, 0.995]
