# The keys that a preset sets for every model. A model YAML's `presets` adds its own, which win.

published:
  # Twelve raw steps under one z-score
  closeness_len: 12
  period_len: 0
  trend_len: 0
  normalize: zscore-all
  imputation: zero
  with_holidays: false
  with_weather: false
  with_tpe: false

  # PyTorch's Adam on the masked MAE in original units
  loss: mae
  scale_loss: false
  lr_schedule: constant
  adam_epsilon: 1e-8
  clip_norm: null
  weight_averaging: null
  early_stop_method: naive
