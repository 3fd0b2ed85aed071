description: Melbourne pedestrian counts, 55 sensors, hourly
source: pedestrian_melbourne
missing_value: -1
holidays: AU-VIC

graph: Distance-Correlation
threshold_distance: 500
threshold_correlation: 0.8
