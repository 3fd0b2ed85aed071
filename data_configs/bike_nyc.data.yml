description: New York bike-share demand, 820 stations, hourly
source: bike_nyc
holidays: US

graph: Distance-Correlation-Interaction
threshold_distance: 1000
threshold_correlation: 0
threshold_interaction: 500
