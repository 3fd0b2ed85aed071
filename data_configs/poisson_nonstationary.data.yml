description: "Synthetic events: a Poisson process with a slowly varying rate"
source: poisson_nonstationary
kind: events

num_events: 100000
data_seed: 0
