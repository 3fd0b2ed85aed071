"""The base classes of series networks, and their inputs."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from stcli.data.series import Grid, TimeSeries
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.layers.basic import append_features
from stcli.models.neural.settings import NetworkSettings

_HARMONICS = np.arange(1, 5, dtype=np.float32)
TIME_FEATURE_COUNT = 2 * len(_HARMONICS) + 7


@dataclass(frozen=True)
class Context:
    """The sizes and spatial structure of the data that a network is built for.

    Attributes:
        nodes: The number of nodes.
        channels: The number of values per node and slot.
        horizon: The number of steps to forecast.
        slots_per_day: The number of slots in a day.
        graphs: Boolean (node, node) adjacency matrices by name. Empty unless the settings inherit `GraphSettings`.
        coordinates: (node, 2) latitude and longitude in degrees, NaN where unknown.
        grid: The grid's `rows` and `columns` and each node's `places`, or None if the nodes are not on a grid.
    """

    nodes: int
    channels: int
    horizon: int
    slots_per_day: int
    graphs: dict[str, np.ndarray]
    coordinates: np.ndarray
    grid: Grid | None = None

    @property
    def outputs(self) -> int:
        """The number of values to forecast per node: `horizon * channels`."""
        return self.horizon * self.channels

    @property
    def graph(self) -> np.ndarray:
        """The first of `graphs`."""
        return next(iter(self.graphs.values()))


class TrainingState(NamedTuple):
    """The inputs that exist only in training.

    Attributes:
        target: (batch, step, node, channel) scaled targets, with missing values forward-filled.
        updates: The number of completed optimizer steps, as a float scalar.
        progress: `updates` as a fraction of all planned steps.
        error_unit: The constant that errors in original units are divided by.
    """

    target: Tensor
    updates: Tensor
    progress: Tensor
    error_unit: Tensor = 1.0


class Batch(NamedTuple):
    """The input of a network, with one sample per forecast origin.

    Attributes:
        closeness: (batch, time, node, channel) scaled values of the latest slots, oldest first, with missing values
            forward-filled. The time axis of each of the three windows may have length 0.
        period: The same for the target's slot on previous days.
        trend: The same for the target's slot in previous weeks.
        calendar: (batch, step, feature) calendar features of the targets.
        weather: (batch, feature) weather in the slot before the first target.
        slot_of_day: (batch, time + step) integers, for each entry of `sequence` and then each target.
        weekday: (batch, time + step, 7) one-hot weekdays of the same slots.
        lesson: The training state in training, and otherwise None.
        past_covariates: (batch, node or 1, feature) past covariates of the slot before the first target, without
            the weather. The feature axis of each of the four covariate tensors may have length 0.
        known_covariates: (batch, step, node or 1, feature) known covariates of the targets.
        last_known_covariates: (batch, node or 1, feature) known covariates of the slot before the first target.
        static_covariates: (node, feature).
    """

    closeness: Tensor
    period: Tensor
    trend: Tensor
    calendar: Tensor
    weather: Tensor
    slot_of_day: Tensor
    weekday: Tensor
    lesson: TrainingState | None = None
    past_covariates: Tensor = None
    known_covariates: Tensor = None
    last_known_covariates: Tensor = None
    static_covariates: Tensor = None

    @property
    def windows(self) -> list[Tensor]:
        """The non-empty windows, in the order closeness, period, trend."""
        return [window for window in (self.closeness, self.period, self.trend) if window.shape[1]]

    @property
    def sequence(self) -> Tensor:
        """(batch, time, node, channel): trend, period and closeness concatenated, so that the newest value is last."""
        return ops.concatenate(self.windows[::-1], axis=1)

    @property
    def externals(self) -> Tensor:
        """(batch, feature): the external features of the first target."""
        return self.get_externals(0)

    def get_externals(self, step: int) -> Tensor:
        """Return the calendar features of target `step` and the weather as (batch, feature), possibly 0 wide."""
        return ops.concatenate([self.calendar[:, step], self.weather], axis=-1)


def encode_target_times(batch: Batch, context: Context) -> Tensor:
    """Return (batch, step, TIME_FEATURE_COUNT): harmonics of each target's time of day, and its weekday."""
    slots = ops.cast(batch.slot_of_day[:, -context.horizon :, None], "float32")
    angles = slots * (2 * math.pi / context.slots_per_day) * ops.convert_to_tensor(_HARMONICS)
    return ops.concatenate([ops.sin(angles), ops.cos(angles), batch.weekday[:, -context.horizon :]], axis=-1)


class Network(keras.Model):
    """The base class of series networks. A subclass creates layers in `__init__` and implements `call`.

    `call(batch, training)` maps a `Batch` to a scaled forecast of shape (batch, step, node, channel). In training it
    may return only the first steps, and is then trained on those.

    Args:
        settings: An instance of the class's `Settings`, kept as `self.settings`.
        context: The sizes and graphs of the data, kept as `self.context`.
    """

    Settings: ClassVar[type[NetworkSettings]] = NetworkSettings
    """The class that declares a plug-in's keys."""
    splits_batch: ClassVar[bool] = False
    """Whether training runs each batch as two parallel halves, because the network has few parallel branches."""
    reads_covariates: ClassVar[bool] = False
    """Whether `call` reads the batch's four covariate tensors. Otherwise a shared head adds their effect."""

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        self.settings = settings
        self.context = context
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, batch_shape: Any) -> None:
        """Do nothing: layers create their weights on the first call. The default would trace the network again."""

    def prepare(self, seed: int) -> None:
        """Initialize weights from the data and the run's `seed`. Called once before training, and not on loading."""

    def read_train_split(self, series: TimeSeries) -> None:
        """Set weights that depend on the unscaled train split. Called before `prepare`."""

    def training_loss(self, error: Tensor, counted: Tensor, lesson: TrainingState) -> Tensor:
        """Compute the loss of a batch.

        Args:
            error: (batch, step, node, channel) forecast minus target, in original units divided by a constant.
            counted: A mask of the same shape: 1 at observed targets, and otherwise 0.
            lesson: The training state.

        Returns:
            A scalar: by default, the masked RMSE, MSE, MAE or Huber loss that the key `loss` selects. With pinball,
            `error` is that of the median, whose loss is the MAE.
        """
        loss_name = self.settings.loss_name
        losses = ops.square(error) if loss_name in ("rmse", "mse") else ops.abs(error)
        if loss_name == "huber":  # with a slope of 1, so that its scale is that of the MAE
            delta = self.settings.huber_delta / lesson.error_unit
            losses = ops.where(losses < delta, ops.square(error) / (2 * delta), losses - delta / 2)
        mean = ops.sum(losses * counted) / ops.maximum(ops.sum(counted), 1)
        # The epsilon keeps the gradient of the root finite if a batch has no observed target.
        return ops.sqrt(mean + 1e-12) if loss_name == "rmse" else mean

    def get_time_major_inputs(self, batch: Batch, with_time_of_day: bool = False) -> Tensor:
        """Return `batch.sequence` as (time, node, batch, feature), optionally with the time of day as a feature."""
        x = ops.transpose(batch.sequence, (1, 2, 0, 3))
        if not with_time_of_day:
            return x
        slots = ops.cast(ops.transpose(batch.slot_of_day)[: x.shape[0], None, :, None], "float32")
        return append_features(x, slots / self.context.slots_per_day)

    def as_forecast(self, x: Tensor) -> Tensor:
        """Reshape `x` from (node, batch, outputs) to (batch, step, node, channel)."""
        context = self.context
        return ops.transpose(ops.reshape(x, (context.nodes, -1, context.horizon, context.channels)), (1, 2, 0, 3))


class GridNetwork(Network):
    """A network on images of shape (batch, row, column, feature). A cell without a node is 0."""

    @property
    def grid(self) -> Grid:
        """The grid, which `needs_grid` guarantees."""
        assert self.context.grid
        return self.context.grid

    def make_convolution(self, filter_count: int | None = None, **options: Any) -> keras.layers.Layer:
        """Make a convolution that preserves the image size. `filter_count` defaults to `conv_filters`."""
        filter_count = filter_count or self.settings.conv_filters
        return keras.layers.Conv2D(filter_count, self.settings.kernel_size, padding="same", **options)

    def convert_to_image(self, window: Tensor) -> Tensor:
        """Convert a (batch, time, node, channel) window to an image whose features are its steps and channels."""
        batch_size = window.shape[0]
        node_count = self.context.nodes
        by_node = ops.reshape(ops.transpose(window, (0, 2, 1, 3)), (batch_size, node_count, -1))
        node_indices = np.full(self.grid.rows * self.grid.columns, node_count, np.int32)
        node_indices[self.grid.cells] = np.arange(node_count)
        by_cell = ops.take(ops.pad(by_node, [(0, 0), (0, 1), (0, 0)]), node_indices, axis=1)
        return ops.reshape(by_cell, (batch_size, self.grid.rows, self.grid.columns, -1))

    def convert_to_forecast(self, image: Tensor) -> Tensor:
        """Apply `output_activation` to a (batch, row, column, outputs) image, and convert it to a forecast."""
        by_cell = ops.transpose(ops.reshape(image, (image.shape[0], -1, self.context.outputs)), (1, 0, 2))
        if len(self.grid.cells) < by_cell.shape[0]:
            by_cell = ops.take(by_cell, np.array(self.grid.cells, np.int32), axis=0)
        return self.as_forecast(keras.activations.get(self.settings.output_activation)(by_cell))
