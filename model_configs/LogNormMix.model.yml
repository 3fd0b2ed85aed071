model: LogNormMix
description: "An RNN with a log-normal mixture of inter-event times"

# Published head, on the window encoder of the hazard networks; with marks, on the paper's GRU over whole sequences
encoder: auto
time_step: 40
size_rnn: 64
components: 64

# Training settings, selected on the validation split
gap_inputs: both
lr: 0.01
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: null
max_epoch: null

# Search space for `stcli tune`
search:
  lr: {low: 0.0025, high: 0.03, log: true}
  time_step: [5, 10, 20, 40]
  size_rnn: [32, 64, 128]
