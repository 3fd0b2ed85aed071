model: STAEformer
description: "A transformer along time and nodes, with a free embedding of each step and node"

# Published architecture
input_embedding_dim: 24
tod_embedding_dim: 24
dow_embedding_dim: 24
adaptive_embedding_dim: 80
feed_forward_dim: 256
num_heads: 4
num_layers: 3

# Training settings, after those of the other networks and not tuned
closeness_len: 6
period_len: 0
trend_len: 0
normalize: seasonal
profile_days: 8
profile_smoothing: 15
profile_by: kind
shared_spread: false
stretch: 4
with_calendar: true
dropout: 0.1
lr: 0.001
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: 8
max_epoch: 3

# `preset:published`, beside the shared keys of stcli/config/presets.yml
presets:
  published:
    set:
      lr: 0.001
      lr_milestones: [20, 30]
      weight_decay: 3e-4
      batch_size: 16
      max_epoch: 200
      early_stop_patience: 30
    sources:
      pems_bay_12: {lr_milestones: [10, 30], weight_decay: 1e-4, max_epoch: 300, early_stop_patience: 20}
      pems03_12, pems04_12, pems07_12, pems08_12: {loss: huber, max_epoch: 300, early_stop_patience: 20}
      pems03_12: {lr_milestones: [15, 30, 40], weight_decay: 5e-4}
      pems04_12: {lr_milestones: [15, 30, 50], weight_decay: 5e-4}
      pems07_12: {lr_milestones: [15, 35, 50], weight_decay: 1e-3}
      pems08_12: {lr_milestones: [25, 45, 65], weight_decay: 1.5e-3, early_stop_patience: 30}

# Search space for `stcli tune`
search:
  lr: {low: 0.00025, high: 0.003, log: true}
  batch_size: [4, 8, 16]
  weight_averaging: [0.9, 0.98, 0.995]
