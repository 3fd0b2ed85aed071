description: Caltrans PeMS flows, 170 sensors, 12 steps in and out, split 60/20/20
source: pems08_12
missing_value: 0
holidays: US

# Assumed: the array has no timestamps, and this is the first date that papers give.
start: 2016-07-01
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
        HistoricalInertia: 34.6608
        DCRNN: 15.31
        STGCN: 16.36
        GraphWaveNet: 14.61
        AGCRN: 15.69
        MTGNN: 15.26
        GMAN: 14.56
        STID: 14.20
        STAEformer: 13.55
        HimNet: 13.56
      rmse: {HistoricalInertia: 50.4515, STAEformer: 23.42, HimNet: 23.36}
