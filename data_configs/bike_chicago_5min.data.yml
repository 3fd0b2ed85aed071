description: Chicago bike-share demand, 585 stations, five-minute
source: bike_chicago_5min
holidays: US

graph: Distance-Correlation-Interaction
threshold_distance: 1000
threshold_correlation: 0
threshold_interaction: 500
