description: "Synthetic events: independent log-normal inter-event times"
source: renewal
kind: events

num_events: 100000
data_seed: 0
