description: "The tables of docs/results.md: every model on real data, in up to two hours on two cores"
data:
  - {data: metro_shanghai, set: {metric_threshold: 0}} # matches UCTB's published scores
  - pedestrian_melbourne
  - los_loop
  - taxi_nyc_grid
  - quakes_japan
  - poisson
  - poisson_nonstationary
  - renewal
  - renewal_nonstationary
  - self_correcting
  - hawkes1
  - hawkes2
models:
  - {model: Naive, data: &series [metro_shanghai, pedestrian_melbourne, los_loop, taxi_nyc_grid]}
  - {model: SeasonalNaive, data: *series}
  - {model: HM, data: *series}
  - {model: ARIMA, data: *series}
  - {model: XGBoost, data: [metro_shanghai, pedestrian_melbourne, taxi_nyc_grid]}
  - {model: STBoost, data: *series, seeds: 3}
  - {model: STMixer, data: [metro_shanghai, pedestrian_melbourne]}
  - {model: Ensemble, data: [metro_shanghai, pedestrian_melbourne]}
  - {model: STID, data: [metro_shanghai, los_loop], seeds: 3}
  - {model: STID, data: [pedestrian_melbourne, taxi_nyc_grid]}
  - {model: GraphWaveNet, data: [metro_shanghai, los_loop]}
  - {model: DeepST, data: taxi_nyc_grid}
  - {model: ST_ResNet, data: taxi_nyc_grid}

  - {model: STMeta_v1, label: 4 graphs, data: metro_shanghai, set: {graph: Distance-Correlation-Line-TopK}, seeds: 3}
  - {model: STMeta_v0, data: metro_shanghai}
  - {model: STMeta_v1, label: 3 graphs, data: metro_shanghai}
  - {model: STMeta_v2, data: metro_shanghai}
  - {model: STMeta_v3, data: metro_shanghai}
  - {model: HMM, data: metro_shanghai}
  - {model: GBRT, data: metro_shanghai}
  - {model: STBoost_recent, data: metro_shanghai}
  - {model: LSTM, data: metro_shanghai}
  - {model: ST_MGCN, data: metro_shanghai}
  - {model: DCRNN, data: metro_shanghai}
  - {model: AGCRN, data: metro_shanghai}
  - {model: GeoMAN, data: metro_shanghai}
  - {model: STGCN, data: metro_shanghai}
  - {model: ASTGCN, data: metro_shanghai}
  - {model: GMAN, data: metro_shanghai}
  - {model: STSGCN, data: metro_shanghai}
  - {model: MTGNN, data: metro_shanghai}
  - {model: STAEformer, data: metro_shanghai}
  - {model: HimNet, data: metro_shanghai}
  - {model: PatchSTG, data: metro_shanghai}
  - {model: HistoricalInertia, data: metro_shanghai}

  # Binning Shanghai into a grid defines a separate task.
  - {model: HM, data: metro_shanghai, set: &cells {grid: 16x16}}
  - {model: DeepST, data: metro_shanghai, set: *cells}
  - {model: ST_ResNet, data: metro_shanghai, set: *cells}

  - model: Poisson
    data: &events [quakes_japan, poisson, poisson_nonstationary, renewal, renewal_nonstationary, self_correcting,
                   hawkes1, hawkes2]
  - {model: Hawkes, data: *events}
  - {model: ConstantHazard, data: *events}
  - {model: ExponentialHazard, data: *events}
  - {model: PiecewiseHazard, data: *events}
  - {model: NeuralHazard, data: *events}
  - {model: LogNormMix, data: *events}
  - {model: NeuralHazard, data: quakes_japan, seeds: 3}
  - {model: LogNormMix, data: quakes_japan, seeds: 3}
  - {model: ETAS, data: quakes_japan}
  - {model: RMTPP, data: quakes_japan}
  - {model: NHP, data: quakes_japan}
  - {model: THP, data: quakes_japan}
  - {model: S2P2, data: quakes_japan}
