model: DCRNN
description: "An encoder and a decoder of diffusion GRUs"

# Published architecture
num_rnn_layers: 2
num_rnn_units: 64
max_diffusion_step: 2
filter_type: dual_random_walk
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
with_calendar: true
cl_decay_steps: null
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
      cl_decay_steps: 2000
      lr: 0.01
      lr_milestones: [20, 30, 40, 50]
      adam_epsilon: 1e-3
      clip_norm: 5
      batch_size: 64
      max_epoch: 100
      early_stop_patience: 50
    sources:
      # The authors did not use these sets, so the keys are those of Torch-MTS, whose scores the data YAMLs cite.
      pems03_12, pems04_12, pems07_12, pems08_12:
        symmetric_graphs: true
        loss: huber
        lr: 0.003
        lr_milestones: [80]
        lr_decay: 0.3
        clip_norm: null
        max_epoch: 200
        early_stop_patience: 20
      pems04_12: {clip_norm: 5}

# Search space for `stcli tune`
search:
  lr: {low: 0.001, high: 0.012, log: true}
  batch_size: [3, 6, 12]
  weight_averaging: [0.9, 0.98, 0.995]
