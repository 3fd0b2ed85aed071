description: Bay Area road speeds, 325 sensors, 12 steps in and out, split 70/10/20
source: pems_bay_12
missing_value: 0
holidays: US
MergeWay: average

# The file has 52,116 rows, without the hour that daylight saving skips on 2017-03-12. Here that hour keeps its slots,
# so the first hour is dropped: the window counts, and all validation and test windows, are then the standard ones.
start: 2017-01-01 01:00
timezone: America/Los_Angeles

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
threshold_correlation: 0.63

published:
  - source: The logs of XDZhelheim/Torch-MTS at commit 2db4de3
    protocol: One run each. The mean of 12 steps from one hour of history, windows split 70/10/20, zero targets dropped.
    task: {MergeWay: average, target_length: 12, split_windows: 12, test_ratio: 0.2, validate_ratio: 0.125}
    history: 12
    scores:
      mae:
        HistoricalInertia: 3.0532
        DCRNN: 1.59
        STGCN: 1.63
        GraphWaveNet: 1.58
        AGCRN: 1.66
        MTGNN: 1.58
        GMAN: 1.58
        STID: 1.56
        STAEformer: 1.53
        HimNet: 1.52
      rmse: {HistoricalInertia: 7.0253, STAEformer: 3.55, HimNet: 3.54}
