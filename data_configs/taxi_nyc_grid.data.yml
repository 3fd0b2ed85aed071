description: New York taxi flows in and out of 16 x 8 cells, 91 days, hourly
source: taxi_nyc_grid
holidays: US

# After day 91, the file repeats timestamps with conflicting values and lacks September.
data_range: [0, 91]

# Selected on the validation split
graph: Neighbor-Correlation
threshold_correlation: 0.15
