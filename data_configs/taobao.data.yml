description: Clicks of 2,000 users of an online shop, 17 marks
source: taobao
kind: events

archive_directory: data/taobao
with_marks: true

# The published table scores the times as recorded.
resolution: 0
ties: merge

published:
  - source: Chang et al., NeurIPS 2025, arXiv 2412.19634, Table 2
    protocol: Minus the log-likelihood of time and mark, pooled over each event but a sequence's first, on EasyTPP's split.
    task: {resolution: 0, ties: merge}
    scores:
      mnll: {RMTPP: -1.003, THP: -0.790, LogNormMix: -1.318, NHP: -1.157, AttNHP: -1.259, S2P2: -1.304}
