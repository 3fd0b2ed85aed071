model: THP
description: "The Transformer Hawkes process: causal attention over events"

# Published architecture, whose sizes its benchmark tunes for each data set
size_rnn: 64
num_layers: 1
num_heads: 4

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
