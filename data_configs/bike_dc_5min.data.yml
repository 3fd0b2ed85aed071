description: Washington bike-share demand, 532 stations, five-minute
source: bike_dc_5min
holidays: US

graph: Distance-Correlation-Interaction
threshold_distance: 1000
threshold_correlation: 0
threshold_interaction: 500
