model: STID
description: "A residual perceptron with embeddings of the node and the time"

# Published architecture
num_layer: 3
embed_dim: 32
node_dim: 32
temp_dim_tid: 32
temp_dim_diw: 32
if_node: true
if_T_i_D: true
if_D_i_W: true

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
dropout: 0.15
lr: 0.004
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: 8
max_epoch: 10

# `preset:published`, beside the shared keys of stcli/config/presets.yml
presets:
  published:
    set:
      lr: 0.002
      lr_milestones: [1, 50, 80]
      lr_decay: 0.5
      weight_decay: 1e-4
      clip_norm: 5
      batch_size: 64
      max_epoch: 100
      early_stop_patience: 100

# Search space for `stcli tune`
search:
  lr: {low: 0.001, high: 0.012, log: true}
  batch_size: [4, 8, 16]
  weight_averaging: [0.9, 0.98, 0.995]
