description: Los Angeles road speeds, 207 sensors, one week of five-minute slots
source: los_loop

# Assumed: the file has no timestamps, and is an excerpt of METR-LA, which starts on this date.
start: 2012-03-01
slot: 5m
holidays: US
MergeWay: average

# Standard protocol for speeds: 12 steps in and out, split 70/10/20
target_length: 12
test_ratio: 0.2
validate_ratio: 0.125
metric: mae

# One week is too short for daily and weekly windows.
closeness_len: 12
period_len: 0
trend_len: 0
graph: Neighbor
