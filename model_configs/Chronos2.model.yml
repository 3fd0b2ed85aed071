model: Chronos2
description: "Pretrained Chronos-2, zero-shot, with covariates; needs the extra pretrained"

pretrained_weights: amazon/chronos-2

# Search space for `stcli tune`
search:
  context_length: {low: 256, high: 8192, log: true}
