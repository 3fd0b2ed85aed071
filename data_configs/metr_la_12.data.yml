description: Los Angeles road speeds, 207 sensors, 12 steps in and out, split 70/10/20
source: metr_la_12
missing_value: 0
holidays: US
MergeWay: average
remove: false

# Standard protocol: windows of 12 steps in and 12 out, split 70/10/20
target_length: 12
split_windows: 12
test_ratio: 0.2
validate_ratio: 0.125
metric: mae
closeness_len: 12
period_len: 0
trend_len: 0

graph: Neighbor
threshold_distance: 5500
threshold_correlation: 0.73

published:
  - source: The logs of XDZhelheim/Torch-MTS at commit 2db4de3
    protocol: One run each. The mean of 12 steps from one hour of history, windows split 70/10/20, zero targets dropped.
    task: {MergeWay: average, remove: false, target_length: 12, split_windows: 12, test_ratio: 0.2, validate_ratio: 0.125}
    history: 12
    scores:
      mae:
        HistoricalInertia: 6.7963
        DCRNN: 3.08
        STGCN: 3.13
        GraphWaveNet: 3.02
        AGCRN: 3.22
        MTGNN: 3.01
        GMAN: 3.10
        STID: 3.11
        STAEformer: 2.93
        HimNet: 2.93
      rmse: {HistoricalInertia: 14.2102, STAEformer: 5.98, HimNet: 6.06}
