model: Ensemble
description: "A blend of models by step and quantile, fitted on their validation forecasts"

# Selected on the validation split
members: [STBoost, STBoost_recent]
