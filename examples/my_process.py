"""A model of events: `stcli train -m examples/my_process.py:MyWeibull -d renewal`."""

import numpy as np
from scipy.stats import weibull_min

from stcli import FitReport, InterEventDistribution, PointProcess, split_into_chunks


class MyWeibull(PointProcess):
    """A renewal process: the inter-event times are independent and Weibull-distributed."""

    max_context_length = 1

    def fit(self, training, seed, progress):
        shape, _, scale = weibull_min.fit(training.history.inter_event_times[training.origins + 1], floc=0)
        self.parameters = np.array([shape, scale])
        return FitReport(parameters=2, fitted={"shape": shape, "scale": scale})

    def predict(self, history, origins):
        shape, scale = self.parameters
        for chunk in split_into_chunks(origins):
            # A model with memory would read history.inter_event_times up to each origin in chunk[rows].
            yield InterEventDistribution(
                size=len(chunk),
                scale=scale,
                log_density=lambda rows, times: weibull_min.logpdf(times, shape, scale=scale),
                cumulative_hazard=lambda rows, times: (times / scale) ** shape,
            )

    def save(self, directory):
        np.save(directory / "parameters.npy", self.parameters)

    def load(self, directory):
        self.parameters = np.load(directory / "parameters.npy")
