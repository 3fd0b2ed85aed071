description: "Synthetic events: a Poisson process of rate 1"
source: poisson
kind: events

num_events: 100000
data_seed: 0
