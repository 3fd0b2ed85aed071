model: ConstantHazard
description: "An RNN with a constant hazard between events"

# Published architecture
time_step: 40
size_rnn: 64

# Training settings, selected on the validation split
gap_inputs: both
lr: 0.01
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: null
max_epoch: 14

# Search space for `stcli tune`
search:
  lr: {low: 0.0025, high: 0.03, log: true}
  time_step: [5, 10, 20, 40]
  size_rnn: [32, 64, 128]
