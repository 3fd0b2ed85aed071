model: AGCRN
description: "GRUs with a learned graph and node-specific weights"

# Published architecture
num_layers: 2
rnn_units: 64
embed_dim: 10
cheb_order: 2

# Training settings, selected on the validation split
closeness_len: 3
period_len: 2
trend_len: 2
normalize: seasonal
profile_days: 8
profile_smoothing: 15
profile_by: kind
shared_spread: false
stretch: 4
lr: 0.01
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: 12
max_epoch: 4

# `preset:published`, beside the shared keys of stcli/config/presets.yml
presets:
  published:
    set:
      initialization: glorot
      lr: 0.003
      batch_size: 64
      max_epoch: 100
      early_stop_patience: 15
    sources:
      pems08_12: {embed_dim: 2}
      # The authors did not use these sets, so the keys are those of Torch-MTS, whose scores the data YAMLs cite.
      metr_la_12, pems_bay_12: {with_time_of_day: true, lr: 0.001, max_epoch: 200, early_stop_patience: 20}
      metr_la_12: {lr_milestones: [25]}
      pems_bay_12: {lr_milestones: [50]}
      pems07_12: {lr: 0.001, loss: huber, max_epoch: 200, early_stop_patience: 20}

# Search space for `stcli tune`
search:
  lr: {low: 0.0025, high: 0.03, log: true}
  batch_size: [6, 12, 24]
  weight_averaging: [0.9, 0.98, 0.995]
