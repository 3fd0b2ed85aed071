model: NeuralHazard
description: "The fully neural point process: an RNN and a monotone cumulative hazard"

# Published architecture
time_step: 40
size_rnn: 64
size_nn: 64
size_layer: 2

# With marks, magnitudes or the calendar: memory blocks over whole sequences, and a cumulative hazard for each mark
encoder: auto
num_layers: 2
dropout: 0.1

# Corrected so that the density integrates to 1
density: proper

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
