model: GraphWaveNet
description: "Dilated convolutions, with diffusion over a given and a learned graph"

# Published architecture
nhid: 32
blocks: null
layers: 2
aptonly: false
randomadj: true
weighted_graphs: true

# Training settings, selected on the validation split
closeness_len: 6
period_len: 4
trend_len: 3
normalize: seasonal
profile_days: 8
profile_smoothing: 15
profile_by: kind
shared_spread: false
stretch: 4
with_calendar: true
dropout: 0.3
lr: 0.002
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: 8
max_epoch: 4

# `preset:published`, beside the shared keys of stcli/config/presets.yml
presets:
  published:
    set:
      lr: 0.001
      weight_decay: 1e-4
      clip_norm: 5
      batch_size: 64
      max_epoch: 100
      early_stop_patience: 100
    sources:
      # The authors did not use these sets, so the keys are those of Torch-MTS, whose scores the data YAMLs cite.
      pems03_12, pems04_12, pems07_12, pems08_12:
        symmetric_graphs: true
        loss: huber
        lr_milestones: [40]
        clip_norm: null
        max_epoch: 300
        early_stop_patience: 15

# Search space for `stcli tune`
search:
  lr: {low: 0.0005, high: 0.006, log: true}
  batch_size: [4, 8, 16]
  weight_averaging: [0.9, 0.98, 0.995]
