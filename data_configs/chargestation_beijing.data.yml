description: Beijing charging stations in use, 629 stations, hourly
source: chargestation_beijing
holidays: CN
MergeWay: max

graph: Correlation-Distance
threshold_distance: 1000
threshold_correlation: 0.1

published:
  - source: UCTB's table of results
    protocol: Hourly, one step, the last tenth, targets above 0; one run each. HM with windows (2, 0, 2).
    task: {MergeWay: max, metric_threshold: 0}
    scores:
      rmse: {HM: 1.016, XGBoost: 0.834, STMeta_v1: 0.831, STMeta_v2: 0.807, STMeta_v3: 0.803}
