description: Hamburg traffic flow, 392 sensors, three-minute
source: flow_hamburg
missing_value: -1
holidays: DE-HH

graph: Correlation
threshold_correlation: 0.7
