model: STSGCN
description: "Convolutions on a graph that joins three steps"

# Published architecture
num_layers: 4
filters: 64
module_type: individual
act_type: GLU

# Training settings, selected on the validation split
closeness_len: 5
period_len: 2
trend_len: 2
normalize: seasonal
profile_days: 8
profile_smoothing: 15
profile_by: kind
shared_spread: false
stretch: 4
lr: 0.002
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: 4
max_epoch: 2

# Search space for `stcli tune`
search:
  lr: {low: 0.0005, high: 0.006, log: true}
  batch_size: [2, 4, 8]
  weight_averaging: [0.9, 0.98, 0.995]
