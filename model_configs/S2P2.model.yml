model: S2P2
description: "A deep state-space point process: stacked latent linear Hawkes layers"

# Published architecture, whose sizes its benchmark tunes for each data set
size_rnn: 32
size_state: 16
num_layers: 4
dropout: 0.1

# Training settings, selected on the validation split
lr: 0.01
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: null
max_epoch: 30
early_stop_patience: 10

# Search space for `stcli tune`
search:
  lr: {low: 0.0025, high: 0.03, log: true}
  size_rnn: [16, 32, 64, 128]
