description: "Synthetic events: a Hawkes process with one kernel"
source: hawkes1
kind: events

num_events: 100000
data_seed: 0
