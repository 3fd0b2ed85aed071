description: Pick-ups and drop-offs of 2,000 New York taxis in five boroughs, 10 marks
source: taxi_events
kind: events

archive_directory: data/taxi
with_marks: true
time_unit: hours

# The published table scores the times as recorded.
resolution: 0
ties: merge

published:
  - source: Chang et al., NeurIPS 2025, arXiv 2412.19634, Table 2
    protocol: Minus the log-likelihood of time and mark, pooled over each event but a sequence's first, on EasyTPP's split.
    task: {resolution: 0, ties: merge}
    scores:
      mnll: {RMTPP: -0.346, THP: -0.372, LogNormMix: -0.453, NHP: -0.514, AttNHP: -0.493, S2P2: -0.522}
