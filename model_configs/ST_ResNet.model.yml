model: ST_ResNet
description: "A residual network over a grid for each window, fused cell by cell"
prefer_grid: true

# Published architecture
conv_filters: 64
kernel_size: 3
num_residual_unit: 4

# Training settings, selected on the validation split
closeness_len: 4
period_len: 1
trend_len: 1
normalize: seasonal
profile_days: 8
profile_smoothing: 15
profile_by: weekday
shared_spread: true
stretch: 4
with_calendar: true
with_weather: true
output_activation: linear
lr: 0.001
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: 32
max_epoch: 8

# Search space for `stcli tune`
search:
  lr: {low: 0.00025, high: 0.003, log: true}
  batch_size: [16, 32, 64]
  weight_averaging: [0.9, 0.98, 0.995]
