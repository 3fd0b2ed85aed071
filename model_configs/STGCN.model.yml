model: STGCN
description: "Gated convolutions along time around Chebyshev convolutions"

# Published architecture
ks: 3
kt: 3
weighted_graphs: true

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
max_epoch: 5

# `preset:published`, beside the shared keys of stcli/config/presets.yml
presets:
  published:
    set:
      # The authors train one step. The scores that the data YAMLs cite are of this variant, from Torch-MTS.
      direct_head: true
      bottleneck: true
      dropout: 0.5
      lr: 0.001
      lr_milestones: [30, 50]
      weight_decay: 1e-4
      clip_norm: 5
      batch_size: 64
      max_epoch: 200
      early_stop_patience: 20
    sources:
      metr_la_12: {lr_milestones: [50]}
      pems03_12, pems04_12, pems07_12, pems08_12: {loss: huber}

# Search space for `stcli tune`
search:
  lr: {low: 0.001, high: 0.012, log: true}
  batch_size: [4, 8, 16]
  weight_averaging: [0.9, 0.98, 0.995]
