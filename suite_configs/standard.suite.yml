description: The field's seven standard sets, with each model's published configuration; needs a GPU
set: {preset: published}
metrics: [mae, rmse, mape]
data: [metr_la_12, pems_bay_12, pems03_12, pems04_12, pems07_12, pems08_12, pemsd7m_12]
models: [HistoricalInertia, STID, STGCN, GraphWaveNet, AGCRN, MTGNN, DCRNN, GMAN, STAEformer, HimNet]
