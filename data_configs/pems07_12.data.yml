description: Caltrans PeMS flows, 883 sensors, 12 steps in and out, split 60/20/20
source: pems07_12
missing_value: 0
holidays: US

# Assumed: the array has no timestamps, and this is the first date that papers give.
start: 2017-05-01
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
        HistoricalInertia: 49.2877
        DCRNN: 21.11
        STGCN: 23.06
        GraphWaveNet: 20.63
        AGCRN: 21.48
        MTGNN: 20.69
        GMAN: 20.56
        STID: 19.61
        STAEformer: 19.33
        HimNet: 19.30
      rmse: {HistoricalInertia: 71.3404, STAEformer: 32.86, HimNet: 32.77}
