description: Chicago taxi demand, 77 areas, 15-minute
source: taxi_chicago
holidays: US

graph: Correlation
