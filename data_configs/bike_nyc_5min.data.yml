description: New York bike-share demand, 820 stations, five-minute
source: bike_nyc_5min
holidays: US

graph: Distance-Correlation-Interaction
threshold_distance: 1000
threshold_correlation: 0
threshold_interaction: 500
