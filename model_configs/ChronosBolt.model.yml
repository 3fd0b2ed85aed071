model: ChronosBolt
description: "Pretrained Chronos-Bolt, zero-shot; needs the extra pretrained"

pretrained_weights: amazon/chronos-bolt-base

# Search space for `stcli tune`
search:
  context_length: {low: 256, high: 2048, log: true}
