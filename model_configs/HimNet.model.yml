model: HimNet
description: "Graph GRUs whose weights depend on the node and the time"

# Published architecture
hidden_dim: 64
tod_embedding_dim: 8
dow_embedding_dim: 8
node_embedding_dim: 16
st_embedding_dim: 16

# Training settings, after those of the other networks and not tuned
closeness_len: 6
period_len: 0
trend_len: 0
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
batch_size: 8
max_epoch: 3

# `preset:published`, beside the shared keys of stcli/config/presets.yml
presets:
  published:
    set:
      cl_decay_steps: 6000
      lr: 0.001
      lr_milestones: [30, 50]
      adam_epsilon: 1e-3
      weight_decay: 1e-4
      clip_norm: 5
      batch_size: 16
      max_epoch: 200
      early_stop_patience: 20
    sources:
      metr_la_12: {lr_milestones: [30, 40], weight_decay: 5e-4}
      pems_bay_12: {lr_milestones: [25, 35]}
      pems03_12, pems04_12, pems07_12, pems08_12: {loss: huber}
      pems03_12: {cl_decay_steps: 4000, weight_decay: 3e-4}
      pems04_12: {tod_embedding_dim: 12, dow_embedding_dim: 4, cl_decay_steps: 4000}
      pems07_12: {lr_milestones: [40, 60]}
      pems08_12:
        hidden_dim: 96
        tod_embedding_dim: 10
        dow_embedding_dim: 2
        node_embedding_dim: 14
        st_embedding_dim: 10
        lr_milestones: [40, 60, 80]
        weight_decay: 0

# Search space for `stcli tune`
search:
  lr: {low: 0.001, high: 0.012, log: true}
  batch_size: [4, 8, 16]
  weight_averaging: [0.9, 0.98, 0.995]
