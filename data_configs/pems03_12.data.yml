description: Caltrans PeMS flows, 358 sensors, 12 steps in and out, split 60/20/20
source: pems03_12
missing_value: 0
holidays: US

# Assumed: the array has no timestamps, and this is the first date that papers give.
start: 2018-09-01
slot: 5m
graph_values: links

# Standard protocol: windows of 12 steps in and 12 out, split 60/20/20
target_length: 12
split_windows: 12
test_ratio: 0.2
validate_ratio: 0.25
metric: mae
closeness_len: 12
period_len: 0
trend_len: 0

graph: Neighbor

published:
  - source: The logs of XDZhelheim/Torch-MTS at commit 2db4de3
    protocol: One run each. The mean of 12 steps from one hour of history, windows split 60/20/20, zero targets dropped.
    task: {target_length: 12, split_windows: 12, test_ratio: 0.2, validate_ratio: 0.25}
    history: 12
    scores:
      mae:
        HistoricalInertia: 32.6191
        DCRNN: 15.64
        STGCN: 16.20
        GraphWaveNet: 14.65
        AGCRN: 16.01
        MTGNN: 14.78
        GMAN: 15.66
        STID: 15.30
        STAEformer: 15.49
        HimNet: 15.34
      rmse: {HistoricalInertia: 49.8923}
