description: Shenzhen EV charging piles in use, 275 zones, hourly, with prices and weather
# Each zone's electricity price is a known covariate, and the weather is past-only. The prices end with the data, so
# `predict` needs --future-covariates.
source: urban_ev
holidays: CN
MergeWay: average

graph: Neighbor
