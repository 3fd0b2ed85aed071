description: "Synthetic events: gamma inter-event times with a slowly varying rate"
source: renewal_nonstationary
kind: events

num_events: 100000
data_seed: 0
