description: Shanghai metro, 288 stations, 76 days of 18 hourly slots
source: metro_shanghai

# The file states 80 minutes so that a day has 18 slots; each slot is one service hour.
slot: 1h
# Assumed from the rush hours; the file does not store it.
day_start: 06:00
holidays: CN

graph: Distance-Correlation-Line
threshold_distance: 5000
threshold_correlation: 0.7

published:
  - source: UCTB's all_results.md of December 2019, commit 6342b886
    protocol: This file, one step, the last tenth, targets above 0; one run each. DCRNN and STMeta_v0 with all windows.
    task: {metric_threshold: 0}
    scores:
      rmse: {HM: 197.97, ARIMA: 792.16, XGBoost: 185.00, GBRT: 186.75, DCRNN: 195.22, ST_MGCN: 181.55,
             STMeta_v0: 182.29, STMeta_v1: 151.12, STMeta_v2: 158.22, STMeta_v3: 156.59}
