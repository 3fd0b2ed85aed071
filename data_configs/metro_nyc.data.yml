description: New York subway, 426 stations, hourly

# The file lacks nearly all trips of 2022-12-31, a day in the training split.
source: metro_nyc
missing_value: -1
holidays: US

graph: Correlation
threshold_correlation: 0.7
