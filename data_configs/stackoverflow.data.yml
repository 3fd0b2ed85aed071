description: Badges of 2,203 users of a question-and-answer site, 22 marks
source: stackoverflow
kind: events

archive_directory: data/stackoverflow
with_marks: true

# The times are float32 numbers near 1,400, so they step by 2^-13. The published table jitters ties too.
resolution: 0.0001220703125
ties: spread

published:
  - source: Chang et al., NeurIPS 2025, arXiv 2412.19634, Table 2
    protocol: Minus the log-likelihood of time and mark, pooled over each event but a sequence's first, on EasyTPP's split.
    task: {resolution: 0.0001220703125, ties: spread}
    scores:
      mnll: {RMTPP: 2.480, THP: 2.338, LogNormMix: 2.233, NHP: 2.241, AttNHP: 2.194, S2P2: 2.163}
