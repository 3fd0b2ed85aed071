description: New York buses, 226 nodes, hourly

# The file lacks nearly all trips of 2022-12-31, a day in the training split.
source: bus_nyc
holidays: US

graph: Correlation
threshold_correlation: 0.9
