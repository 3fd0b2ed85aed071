model: PatchSTG
description: "Attention within and across patches of nearby nodes, for thousands of nodes"

# Published architecture
input_dims: 64
node_dims: 32
tod_dims: 32
dow_dims: 32
layers: 5
tree_depth: null
patch_count: null

# Training settings, after those of the other networks and not tuned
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
dropout: 0.1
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
      # The authors' decoupled weight decay, which shrinks a weight by at most 2e-7 a step, is omitted.
      lr: 0.002
      lr_milestones: [1, 35, 40]
      lr_decay: 0.5
      clip_norm: 5
      batch_size: 16
      max_epoch: 50
      early_stop_patience: 50

# Search space for `stcli tune`
search:
  lr: {low: 0.0005, high: 0.006, log: true}
  weight_averaging: [0.9, 0.98, 0.995]
