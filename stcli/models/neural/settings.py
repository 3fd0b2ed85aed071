"""The keys of the trainer, and those that series networks share."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, PositiveFloat, PositiveInt, model_validator

from stcli.graphs.settings import GraphSettings
from stcli.models.neural.hardware import HardwareSettings
from stcli.models.settings import ModelSettings, QuantileSettings
from stcli.settings import ConfigValue, RawConfig, list_specified_keys, make_duration_validator, setting, split_commas
from stcli.tasks.settings import NORMALIZE, InputSettings, MetricSettings, Normalizer

Activation = Literal["linear", "tanh", "sigmoid"]

_PROFILE_KEYS = ("profile_days", "profile_smoothing", "profile_by")
_SEASONAL_KEYS = (*_PROFILE_KEYS, "shared_spread", "level_power", "local_scale", "stretch")
_EXTERNAL_KEYS = ("with_calendar", "with_weather")
_LOSS_KEYS = ("loss", "huber_delta", "scale_loss", "quantile_levels")
OUTPUT_ACTIVATION = "The output activation. tanh and sigmoid suit only min-max scaling."


class TrainerSettings(HardwareSettings):
    """The training keys, which are the same for every network."""

    lr: float = setting(4e-3, "Adam's peak learning rate.", gt=0)
    lr_schedule: Literal["cosine", "constant"] = setting(
        "cosine", "cosine warms up, then decays to 0 at max_epoch; constant keeps lr."
    )
    lr_milestones: Annotated[tuple[PositiveInt, ...], BeforeValidator(split_commas)] = setting(
        (), "Epochs after each of which the rate of lr_schedule is multiplied by lr_decay."
    )
    lr_decay: float = setting(0.1, "The factor of each of lr_milestones.", gt=0, le=1)
    weight_decay: float = setting(0, "L2 penalty, added to the clipped gradient as in PyTorch's Adam.", ge=0)
    adam_epsilon: float = setting(1e-7, "The constant in the denominator of Adam's update.", gt=0)
    batch_size: int = setting(8, "Samples per optimizer step. A sample holds all nodes.", ge=1)
    max_epoch: int = setting(14, "Maximum number of epochs.", ge=1)
    clip_norm: PositiveFloat | None = setting(1.0, "Maximum global norm of a step's gradient.")
    weight_averaging: float | None = setting(
        0.98, "Per-step momentum of the weights' moving average, which is validated and kept. Null: off.", gt=0, lt=1
    )
    early_stop_method: Literal["auto", "t-test", "naive"] = setting(
        "auto", "The stopping rule. auto is naive if early_stop_patience is an integer, and otherwise t-test."
    )
    early_stop_length: int = setting(10, "t-test: epochs in each of the two compared windows.", ge=2)
    early_stop_patience: float | None = setting(
        None, "t-test: stop above this p-value (0.1 if null). naive: epochs to wait for a new best (10 if null).", ge=0
    )
    time_budget: Annotated[PositiveFloat, make_duration_validator("s")] | None = setting(
        None, "Stop training after this duration (90s, 10m, 1h) and keep the best weights so far."
    )
    jit_compile: bool | None = setting(None, "Compile the step. JAX always does. Null: TensorFlow does on a GPU.")

    @property
    def max_training_loss(self) -> float:
        """The loss above which training has diverged. Losses are scaled to start near 1."""
        return 1e6

    @property
    def uses_naive_stopping(self) -> bool:
        """Whether the stopping rule is naive, and not the t-test."""
        if self.early_stop_method == "auto":
            return self.early_stop_patience is not None and self.early_stop_patience % 1 == 0
        return self.early_stop_method == "naive"

    @property
    def stopping_threshold(self) -> float:
        """The value of `early_stop_patience` or its default: a number of epochs, or a p-value."""
        if self.early_stop_patience is None:
            return 10 if self.uses_naive_stopping else 0.1
        return self.early_stop_patience

    @model_validator(mode="after")
    def _check_stopping_threshold(self) -> Self:
        threshold = self.stopping_threshold
        if self.uses_naive_stopping and threshold % 1:
            raise ValueError(f"early_stop_patience must be an integer for naive stopping, got {threshold:g}")
        if not self.uses_naive_stopping and not 0 < threshold < 1:
            raise ValueError(f"early_stop_patience must be a p-value between 0 and 1 for the t-test, got {threshold:g}")
        return self


class NetworkSettings(ModelSettings, TrainerSettings, InputSettings, MetricSettings, QuantileSettings):
    """The keys that all series networks share: windows, scaling, the loss and training.

    A plug-in subclasses it as `Settings`, and declares each key as an annotated attribute with `stcli.setting`. It
    also inherits `stcli.GraphSettings` to receive `context.graphs`, and sets `needs_grid = True` to require a grid.
    """

    forecaster = "stcli.models.neural.forecaster:NetworkForecaster"
    training_keys = ("normalize", *_SEASONAL_KEYS, *_EXTERNAL_KEYS, *_LOSS_KEYS, "gpu_batch_size")
    network: ClassVar[str]
    """The Network, as module:Class."""
    external_keys: ClassVar[tuple[str, ...]] = _EXTERNAL_KEYS
    """The keys of the external features that the architecture has an input for."""
    bytes_per_node_pair: ClassVar[int] = 0
    """The memory to create the network, excluding its graphs and weights."""

    normalize: Normalizer = setting("seasonal", NORMALIZE)
    loss: Literal["rmse", "mse", "mae", "huber", "pinball"] | None = setting(
        None, "Training loss, in original units. pinball trains for quantile_levels. Null: the metric."
    )
    huber_delta: float = setting(1, "huber: the error, in original units, above which the loss is linear.", gt=0)
    scale_loss: bool = setting(
        True, "Divide errors by the data's scale. Papers' clip_norm, weight_decay and adam_epsilon assume false."
    )
    local_scale: bool = setting(
        False, "seasonal: divide each node's windows by the size of its latest residuals, and multiply its forecast."
    )
    stretch: float | None = setting(
        4, "seasonal: multiply each training sample by a random sign and a factor from 1 to this. Null: off.", ge=1
    )
    gpu_batch_size: PositiveInt | None = setting(
        64, "On a GPU, a default batch_size doubles up to this while an epoch keeps 256 steps. Null: off."
    )

    @classmethod
    def from_raw(cls, raw: RawConfig) -> Self:
        """Validate the keys. A `batch_size` that the user set also holds on a GPU."""
        is_fixed = "batch_size" in list_specified_keys(raw)
        return super().from_raw({"gpu_batch_size": ConfigValue(None, "batch_size")} | raw if is_fixed else raw)

    @property
    def loss_name(self) -> str:
        """The value of `loss`, or of `metric` if that is null."""
        return self.loss or self.metric

    @property
    def max_training_loss(self) -> float:
        """The base class's limit, or infinity for a loss in original units."""
        return super().max_training_loss if self.scale_loss else math.inf

    @property
    def window_lengths(self) -> list[int]:
        """The lengths of the non-empty windows, in the order closeness, period, trend."""
        return [length for length in (self.closeness_len, self.period_len, self.trend_len) if length]

    @property
    def sequence_length(self) -> int:
        """The length of the time axis of `batch.sequence`."""
        return sum(self.window_lengths)

    def get_input_settings(self) -> InputSettings:
        """Return the settings without the external features that the network ignores, so no forecast requires them."""
        return self.model_copy(update=dict.fromkeys({*_EXTERNAL_KEYS} - {*self.external_keys}, False))

    def get_unused_keys(self) -> set[str]:
        """Return the graph, external feature, loss and seasonal keys that have no effect on this network."""
        unused = set() if self.get_graph_settings() else set(GraphSettings.model_fields)
        unused |= {*_EXTERNAL_KEYS} - {*self.external_keys}
        if self.loss != "huber":
            unused.add("huber_delta")
        if self.loss != "pinball":
            unused.add("quantile_levels")
        return unused if self.normalize == "seasonal" else unused | set(_SEASONAL_KEYS)


class OneGraphSettings(NetworkSettings, GraphSettings):
    """The keys of a network that reads one graph."""

    def get_graph_settings(self) -> GraphSettings | None:
        """Return the settings with only the first graph that `graph` names."""
        return self.model_copy(update={"graph": self.graph.split("-")[0]})


class GridNetworkSettings(NetworkSettings):
    """The keys of a convolutional network on a grid."""

    needs_grid = True

    conv_filters: int = setting(64, "Filters of each convolution.", ge=1)
    kernel_size: int = setting(3, "Height and width of each filter, in cells.", ge=1)
    output_activation: Activation = setting("linear", OUTPUT_ACTIVATION)
