description: "UCTB's table: its node models on its public data, hourly, over the targets above 0"
set: {metric_threshold: 0}
seeds: 3
data:
  - metro_shanghai
  # Explicit thresholds do not adapt, so the graphs match UCTB's even where they are nearly complete.
  - {data: chargestation_beijing, set: {threshold_correlation: 0.1}}
  - {data: bike_nyc, set: &bike {train_data_length: 365, threshold_correlation: 0, threshold_interaction: 500}}
  - {data: bike_chicago, set: *bike}
  - {data: bike_dc, set: *bike}
  # UCTB tests the last fifth of the speeds, and reads their zeros as values.
  - {data: metr_la, set: &speed {MergeIndex: 12, test_ratio: 0.2, missing_value: null}}
  - {data: pems_bay, set: *speed}
  - pedestrian_melbourne
models: [HM, ARIMA, HMM, XGBoost, GBRT, LSTM, GeoMAN, DCRNN, ST_MGCN, STGCN, GraphWaveNet, AGCRN, ASTGCN, GMAN, STSGCN,
         MTGNN, STMeta_v0, STMeta_v1, STMeta_v2, STMeta_v3]
