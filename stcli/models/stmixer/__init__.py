"""STMixer: a residual perceptron on weeks of history, with an exchange between nodes and quantile outputs."""
