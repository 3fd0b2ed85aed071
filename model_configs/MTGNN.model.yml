model: MTGNN
description: "Inception convolutions and mix-hop propagation over a learned graph"

# Published architecture
layers: 3
dilation_exponential: 1
gcn_depth: 2
propalpha: 0.05
subgraph_size: 20
tanhalpha: 3
layer_norm_affine: true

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
dropout: 0.3
cl: true
step_size1: null
lr: 0.004
lr_schedule: cosine
clip_norm: 1
weight_averaging: 0.98
batch_size: 8
max_epoch: 5

# `preset:published`, beside the shared keys of stcli/config/presets.yml
presets:
  published:
    set:
      step_size1: 2500
      lr: 0.001
      weight_decay: 1e-4
      clip_norm: 5
      batch_size: 64
      max_epoch: 100
      early_stop_patience: 500  # never: the last step joins the loss only after 27,500 updates
    sources:
      # The authors did not use these sets, so the keys are those of Torch-MTS, whose scores the data YAMLs cite.
      pems03_12, pems04_12, pems07_12, pems08_12: {loss: huber, max_epoch: 200}
      pems03_12: {lr_milestones: [115]}
      pems04_12: {lr_milestones: [175]}
      pems07_12: {lr_milestones: [108]}
      pems08_12: {lr_milestones: [168]}
      pemsd7m_12: {lr_milestones: [235], max_epoch: 300}

# Search space for `stcli tune`
search:
  lr: {low: 0.001, high: 0.012, log: true}
  batch_size: [4, 8, 16]
  weight_averaging: [0.9, 0.98, 0.995]
