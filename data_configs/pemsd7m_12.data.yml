description: Los Angeles road speeds on weekdays, 228 sensors, 12 steps in and out, split 60/20/20
source: pemsd7m_12
missing_value: 0
holidays: US
MergeWay: average

# Assumed: the array has no timestamps, and papers describe it as the 44 weekdays of May and June 2012.
start: 2012-05-01
slot: 5m
weekdays_only: true
channel: 0  # speed; the others are the time of day and the weekday
graph_values: distances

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
    task: {MergeWay: average, channel: 0, target_length: 12, split_windows: 12, test_ratio: 0.2, validate_ratio: 0.25}
    history: 12
    scores:
      mae:
        HistoricalInertia: 5.0152
        DCRNN: 3.07
        STGCN: 2.66
        GraphWaveNet: 2.63
        AGCRN: 2.76
        MTGNN: 2.65
        GMAN: 2.74
        STID: 2.56
        STAEformer: 2.56
        HimNet: 2.53
      rmse: {HistoricalInertia: 9.5837}
