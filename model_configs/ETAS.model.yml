model: ETAS
description: "The temporal epidemic-type aftershock sequence model, for events with magnitudes"

taper: true

# Search space for `stcli tune`
search:
  taper: [true, false]
