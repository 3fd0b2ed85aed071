description: Synthetic metro, 25 stations, 12 weeks of hourly entries
source: demo_metro

graph: Distance-Line
threshold_distance: 2500
threshold_correlation: 0.9
threshold_interaction: 30000
threshold_neighbour: 5
