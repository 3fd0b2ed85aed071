"""Chronos-2 and Chronos-Bolt as zero-shot forecasters, through the package `chronos-forecasting`."""

import logging
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, override

import numpy as np

from stcli.data.arrays import compute_lower_bound, compute_node_means, get_fill_limit, iter_chunk_slices
from stcli.data.series import TimeSeries
from stcli.errors import InputError, format_error, format_truncated_list, require_extra
from stcli.files import read_arrays, write_arrays
from stcli.limits import count_usable_cores
from stcli.models.base import FitReport, Forecaster, MemoryEstimate, slice_context
from stcli.models.neural.hardware import GPU_HINTS
from stcli.models.pretrained.levels import resample_quantiles
from stcli.models.pretrained.settings import Chronos2Settings, ChronosBoltSettings, ChronosSettings
from stcli.models.pretrained.weights import Weights, locate_weights
from stcli.preprocessing.covariates import CovariateEncoder
from stcli.process import ProgressCallback
from stcli.tasks.series import TrainingData

with require_extra("pretrained", "A Chronos model"):
    import chronos
    import torch
    from transformers.utils import logging as transformers_logging

_CONTEXT_DAYS = 56
_CONTEXT_LENGTH_RANGE = (512, 2048)
_BATCH_SIZES = {"cpu": 32, "cuda": 256}
"""The number of channels and covariate features in one forward pass, by device."""
_MODEL_BYTES = 1_500_000_000
"""The largest published weights (0.8 GB), and the activations of a batch."""
_MIN_LOGGED_FORECASTS = 10_000
_STATE_FILE = "state.npz"

log = logging.getLogger(__name__)


class ChronosForecaster[S: ChronosSettings](Forecaster[S]):
    """Forecasts each origin separately, so that no forecast depends on the other origins of its batch."""

    validates_lazily = True

    revision: str | None = None
    """Of the weights, once `fit` or `load` has set it. A clone keeps it."""
    node_means: np.ndarray
    lower_bound: float
    _weights: Weights | None = None
    _has_logged_cost = False

    @property
    def history(self) -> int:
        """One slot: a shorter context than `context_length` is padded."""
        return 1

    @property
    def context_length(self) -> int:
        """The number of slots that the network reads."""
        return self.settings.context_length or int(np.clip(_CONTEXT_DAYS * self.slots_per_day, *_CONTEXT_LENGTH_RANGE))

    @property
    @override
    def max_context_length(self) -> int:
        return self.context_length

    @property
    @override
    def quantile_levels(self) -> tuple[float, ...]:
        return self.settings.quantile_levels

    def estimate_memory(self, training: TrainingData) -> MemoryEstimate:
        """Estimate the weights and one batch, neither of which grows with the data."""
        return MemoryEstimate(_MODEL_BYTES)

    def fit(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        """Load the weights, which are not trained. Store only the nodes' means and whether values can be negative."""
        values = training.series.values[: training.validation_start]
        self.node_means = compute_node_means(values)
        self.lower_bound = compute_lower_bound(values)
        pipeline = self._get_pipeline()
        name = self.settings.model
        if self.context_length > pipeline.model_context_length and self.settings.context_length:
            raise InputError(
                f"context_length:{self.context_length} exceeds the {pipeline.model_context_length} slots that "
                f"pretrained_weights:{self.settings.pretrained_weights} can read. Decrease it."
            )
        if self.horizon > pipeline.model_prediction_length:
            log.info(f"Beyond step {pipeline.model_prediction_length}, {name} forecasts from its own forecasts.")
        is_on_gpu = pipeline.model.device.type == "cuda"
        return FitReport(
            parameters=pipeline.model.num_parameters(),
            fitted={"weights_revision": self.revision},
            backend="torch",
            device="gpu" if is_on_gpu else "cpu",
            device_name=torch.cuda.get_device_name() if is_on_gpu else None,
            precision="float32",
        )

    @override
    def predict(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        return self.predict_quantiles(series, origins)[..., self.quantile_levels.index(0.5)]

    @override
    def predict_quantiles(self, series: TimeSeries, origins: np.ndarray) -> np.ndarray:
        pipeline = self._get_pipeline()
        forecast_count = len(origins) * len(series.nodes)
        if forecast_count >= _MIN_LOGGED_FORECASTS and not self._has_logged_cost:
            self._has_logged_cost = True
            log.info(f"{self.settings.model} runs once for each node and origin. origin_stride:1d takes less time.")
        shape = (len(origins), self.horizon, *series.values.shape[1:], len(self.quantile_levels))
        quantiles = np.empty(shape, np.float32)
        with _configure_inference(self.settings.thread_count):
            for index in range(len(origins)):
                recent, _ = slice_context(series, origins[index : index + 1], self.max_context_length)
                context = recent.values[-self.context_length :].transpose(1, 2, 0).copy()  # the layout affects rounding
                is_unobserved = np.isnan(context).all(-1, keepdims=True)  # the network masks other missing values
                context = np.where(is_unobserved, self.node_means[..., None], context)
                output = self._run_pipeline(pipeline, context, recent).transpose(3, 0, 1, 2)
                quantiles[index] = resample_quantiles(output, pipeline.quantiles, self.quantile_levels)
        return np.maximum(quantiles, self.lower_bound, out=quantiles)

    @override
    def save(self, directory: Path) -> None:
        arrays = {"node_means": self.node_means, "lower_bound": self.lower_bound, "revision": self.revision}
        write_arrays(directory / _STATE_FILE, arrays)

    def load(self, directory: Path) -> None:
        """Load all but the weights, which the first forecast loads at the stored revision."""
        arrays = read_arrays(directory / _STATE_FILE)
        self.node_means = arrays["node_means"]
        self.lower_bound = float(arrays["lower_bound"])
        self.revision = str(arrays["revision"])

    @abstractmethod
    def _run_pipeline(self, pipeline: Any, context: np.ndarray, series: TimeSeries) -> np.ndarray:
        """Map the (node, channel, slot) `context`, which ends with `series`, to (node, channel, level, step)."""

    def _get_pipeline(self) -> Any:
        settings = self.settings
        if settings.device == "gpu" and not torch.cuda.is_available():
            raise InputError(f"device:gpu is set, but torch finds no GPU. {GPU_HINTS['torch']}, or use device:cpu.")
        if self._weights is None:
            revision = self.revision or settings.weights_revision
            self._weights = locate_weights(settings.pretrained_weights, revision, settings.pipeline_name)
            self.revision = self._weights.revision
        device = "cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu"
        return _load_pipeline(self._weights, settings.pipeline_name, device)

    @override
    def _make_instance(self, settings: S) -> Self:
        model = super()._make_instance(settings)
        model.revision = self.revision
        return model


class ChronosBolt(ChronosForecaster[ChronosBoltSettings]):
    """Chronos-Bolt: a T5 encoder and decoder on patches of one series."""

    @override
    def _run_pipeline(self, pipeline: Any, context: np.ndarray, series: TimeSeries) -> np.ndarray:
        batches = torch.tensor(context).flatten(0, 1).split(_BATCH_SIZES[pipeline.model.device.type])
        output = torch.cat([pipeline.predict(batch, self.horizon) for batch in batches])
        return output.unflatten(0, context.shape[:2]).numpy()


class Chronos2(ChronosForecaster[Chronos2Settings]):
    """Chronos-2: an encoder that attends over time, and across the channels and covariates of one node."""

    encoder: CovariateEncoder

    @property
    def max_context_length(self) -> int:
        """The context, and the earlier slots from which a past covariate is filled."""
        return self.context_length + get_fill_limit(self.slots_per_day) * self.settings.with_past_covariates

    @override
    def fit(self, training: TrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        series = training.series.slice_time(0, training.validation_start)
        features = CovariateEncoder.fit(series).features if self.settings.with_weather else ()
        availabilities = ("known", "past") if self.settings.with_past_covariates else ("known",)
        self.encoder = CovariateEncoder(tuple(item for item in features if item.availability in availabilities))
        if unused_names := [item.name for item in features if item.availability not in availabilities]:
            log.warning(
                "Chronos2 reads no static covariate, and past ones only under with_past_covariates:true. Unused: "
                f"{format_truncated_list(unused_names)}"
            )
        return super().fit(training, seed, progress)

    @override
    def save(self, directory: Path) -> None:
        super().save(directory)
        self.encoder.save(directory)

    @override
    def load(self, directory: Path) -> None:
        super().load(directory)
        self.encoder = CovariateEncoder.load(directory)

    @override
    def _run_pipeline(self, pipeline: Any, context: np.ndarray, series: TimeSeries) -> np.ndarray:
        node_count, channel_count, slot_count = context.shape

        def group_by_node(features: np.ndarray) -> np.ndarray:
            features = features[len(series) - slot_count :].transpose(1, 2, 0)
            return np.broadcast_to(features, (node_count, *features.shape[1:]))

        covariates = self.encoder.transform(series, self.horizon)
        past = group_by_node(covariates.past)
        known = group_by_node(covariates.known)
        batch_size = _BATCH_SIZES[pipeline.model.device.type]
        outputs = []
        for nodes in iter_chunk_slices(node_count, channel_count + len(self.encoder.features), batch_size):
            inputs = list(map(_make_node_input, context[nodes], past[nodes], known[nodes], strict=True))
            outputs += pipeline.predict(inputs, self.horizon, batch_size=batch_size)
        return torch.stack(outputs).numpy()


def _make_node_input(target: np.ndarray, past: np.ndarray, known: np.ndarray) -> dict[str, Any]:
    """Return an input of `Chronos2Pipeline` from (channel or feature, slot) arrays. `known` includes the horizon."""
    known_before, known_after = np.split(known, [target.shape[1]], axis=1)
    # The network divides a feature by its deviation in the context, so a first change would be an extreme outlier.
    known_after = np.where(np.ptp(known_before, axis=1, keepdims=True) > 0, known_after, known_before[:, :1])
    return {
        "target": target,
        "past_covariates": {str(index): row for index, row in enumerate(np.concatenate([known_before, past]))},
        "future_covariates": {str(index): row for index, row in enumerate(known_after)},
    }


@lru_cache(maxsize=2)
def _load_pipeline(weights: Weights, pipeline_name: str, device: str) -> Any:
    """Load without a progress bar. The folds, the refit and the stored run of one process share the result."""
    has_progress_bar = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    try:
        options = {"device_map": device, "dtype": torch.float32, "use_safetensors": True}
        return getattr(chronos, pipeline_name).from_pretrained(str(weights.directory), **options)
    except Exception as error:  # damaged files raise the errors of several libraries
        raise InputError(f"Cannot load pretrained_weights from {weights.directory}: {format_error(error)}") from error
    finally:
        if has_progress_bar:
            transformers_logging.enable_progress_bar()


@contextmanager
def _configure_inference(thread_count: int | None) -> Iterator[None]:
    """Set torch's threads within the block, and suppress the warning of a long horizon, which `fit` logs once."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count or min(previous_count, count_usable_cores()))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "We recommend keeping prediction length")
            yield
    finally:
        torch.set_num_threads(previous_count)
