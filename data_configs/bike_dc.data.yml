description: Washington bike-share demand, 532 stations, hourly
source: bike_dc
holidays: US

graph: Distance-Correlation-Interaction
threshold_distance: 1000
threshold_correlation: 0
threshold_interaction: 500
