description: Caltrans PeMS flows, 307 sensors, 12 steps in and out, split 60/20/20
source: pems04_12
missing_value: 0
holidays: US

# Assumed: the array has no timestamps, and this is the first date that papers give.
start: 2018-01-01
slot: 5m
channel: 0  # flow; the others are occupancy and speed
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
    task: {channel: 0, target_length: 12, split_windows: 12, test_ratio: 0.2, validate_ratio: 0.25}
    history: 12
    scores:
      mae:
        HistoricalInertia: 42.3534
        DCRNN: 20.54
        STGCN: 20.22
        GraphWaveNet: 19.12
        AGCRN: 19.46
        MTGNN: 18.94
        GMAN: 19.19
        STID: 18.39
        STAEformer: 18.14
        HimNet: 18.24
      rmse: {HistoricalInertia: 61.6593, STAEformer: 30.00, HimNet: 30.12}
