description: Chicago bike-share demand, 585 stations, hourly
source: bike_chicago
holidays: US

graph: Distance-Correlation-Interaction
threshold_distance: 1000
threshold_correlation: 0
threshold_interaction: 500
