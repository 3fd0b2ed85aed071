description: Every event model on the seven synthetic processes of Omi et al.
data: [poisson, poisson_nonstationary, renewal, renewal_nonstationary, self_correcting, hawkes1, hawkes2]
seeds: 3
models: [Poisson, Hawkes, ConstantHazard, ExponentialHazard, PiecewiseHazard, NeuralHazard, LogNormMix]
metrics: [mnll, mae]
