"""A model with its own PyTorch loop: `stcli train -m examples/my_forecaster.py:MyLinear -d demo_metro`."""

import numpy as np
import torch

from stcli import FitReport, Forecaster, ModelSettings, setting


class MyLinear(Forecaster):
    """One linear map, shared by all nodes, from the last day to the horizon."""

    class Settings(ModelSettings):
        step_count: int = setting(500, "Optimizer steps.", ge=1)

    @property
    def history(self):
        return self.slots_per_day

    def fit(self, training, seed, progress):
        values = training.series.values[: training.validation_start]  # (time, node, channel); NaN is missing
        scale = np.nanstd(values) or 1
        windows = torch.tensor(values / scale).unfold(0, self.history + self.horizon, 1)
        generator = torch.Generator().manual_seed(seed)
        weights = torch.zeros(self.history, self.horizon, requires_grad=True)
        optimizer = torch.optim.Adam([weights], 0.01)
        for step in range(self.settings.step_count):
            batch = windows[torch.randint(len(windows), (32,), generator=generator)]
            inputs, targets = batch.split([self.history, self.horizon], -1)
            errors = inputs.nan_to_num() @ weights - targets
            optimizer.zero_grad()
            errors[~targets.isnan()].square().mean().backward()
            optimizer.step()
            progress("Training", step + 1, self.settings.step_count)
        self.weights = weights.detach().numpy()
        return FitReport(parameters=self.weights.size)

    def predict(self, series, origins):
        inputs = np.nan_to_num(series.values[origins[:, None] + np.arange(-self.history, 0)])
        return np.einsum("otnc,ts->osnc", inputs, self.weights)

    def save(self, directory):
        np.save(directory / "weights.npy", self.weights)

    def load(self, directory):
        self.weights = np.load(directory / "weights.npy")
