model: GMAN
description: "Attention over nodes and time, guided by node2vec and the calendar"

# Published architecture
num_blocks: 1
num_heads: 8
head_units: 8
causal: true
spatial_dimensions: 32
spatial_p: 2
spatial_q: 1
spatial_num_walks: 100
spatial_walk_length: 80
weighted_graphs: true

# Training settings, selected on the validation split
closeness_len: 6
period_len: 0
trend_len: 0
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
batch_size: 6
max_epoch: 3

# `preset:published`, beside the shared keys of stcli/config/presets.yml
presets:
  published:
    set:
      num_blocks: 1  # as in Torch-MTS, whose scores the data YAMLs cite; the authors' code has 5
      causal: false
      spatial_dimensions: 64
      lr: 0.001
      lr_milestones: [5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60, 65]  # down to their floor of 1e-5
      lr_decay: 0.7
      batch_size: 16
      max_epoch: 200
      early_stop_patience: 10
    sources:
      pems03_12, pems04_12, pems07_12, pems08_12: {symmetric_graphs: true}

# Search space for `stcli tune`
search:
  lr: {low: 0.001, high: 0.012, log: true}
  batch_size: [3, 6, 12]
  weight_averaging: [0.9, 0.98, 0.995]
