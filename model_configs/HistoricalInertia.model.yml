model: HistoricalInertia
description: "The latest target_length values, repeated"

imputation: zero

# The shared keys of stcli/config/presets.yml are all that `preset:published` needs.
presets:
  published: {}
