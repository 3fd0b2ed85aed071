model: Ensemble
description: "Ensemble with pretrained Chronos-2 as a further member; needs the extra pretrained"

# Chronos2 is first, so that absent weights fail the run before another member is fitted
members: [Chronos2, STBoost, STBoost_recent]
