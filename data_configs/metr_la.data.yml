description: Los Angeles road speeds, 207 sensors, five-minute
source: metr_la
missing_value: 0
holidays: US
MergeWay: average

graph: Distance-Correlation
threshold_distance: 5500
threshold_correlation: 0.73
