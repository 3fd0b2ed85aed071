model: STMixer
description: "A residual perceptron on weeks of history, with an exchange between nodes and quantile outputs"

# Search space for `stcli tune`
search:
  lr: {low: 0.0005, high: 0.006, log: true}
  hidden_units: [96, 160, 256]
  dropout: [0, 0.1, 0.3]
  baseline_days: {low: 2, high: 12}
