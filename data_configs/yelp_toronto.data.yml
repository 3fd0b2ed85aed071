description: Visits to 300 restaurants in Toronto, one sequence per restaurant
source: yelp_toronto
kind: events

time_unit: seconds
