description: "Synthetic events: a self-correcting process"
source: self_correcting
kind: events

num_events: 100000
data_seed: 0
