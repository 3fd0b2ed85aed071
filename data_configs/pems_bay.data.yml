description: Bay Area road speeds, 325 sensors, five-minute
source: pems_bay
missing_value: 0
holidays: US
MergeWay: average

graph: Distance-Correlation
threshold_distance: 5500
threshold_correlation: 0.63
