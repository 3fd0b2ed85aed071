description: Five fast models on the synthetic metro; no download
data: demo_metro
seeds: 2
models: [SeasonalNaive, HM, XGBoost, STBoost, STID]
