description: "Synthetic events: a Hawkes process with a slow and a fast kernel"
source: hawkes2
kind: events

num_events: 100000
data_seed: 0
