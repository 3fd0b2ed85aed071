"""The keys of STMixer."""

from typing import ClassVar

from stcli.models.neural.settings import TrainerSettings
from stcli.models.settings import ModelSettings, QuantileSettings
from stcli.settings import override_default, setting
from stcli.tasks.settings import InputSettings, TrainingRangeSettings


class STMixerSettings(ModelSettings, TrainerSettings, TrainingRangeSettings, QuantileSettings):
    """A residual perceptron for all nodes, on the residuals of a seasonal baseline."""

    model = "STMixer"
    forecaster = "stcli.models.stmixer.forecaster:STMixer"
    max_batch_nodes: ClassVar[int] = 1000
    """The default `batch_size` shrinks until it holds at most this many nodes."""

    recent_slots: int = setting(24, "Latest slots to read.", ge=1)
    recent_days: int = setting(7, "Days to read at the targets' times of day.", ge=1)
    recent_weeks: int = setting(5, "Weeks to read at the targets' times of week.", ge=0)
    baseline_days: int = setting(8, "The baseline is the median of this many recent days of a type.", ge=1)
    hidden_units: int = setting(128, "Width of each node's state.", ge=1)
    block_count: int = setting(2, "Residual blocks, each with one exchange between nodes.", ge=1)
    neighbor_count: int = setting(16, "Nodes that each node reads: those that predict it best.", ge=1)
    dropout: float = setting(0.1, "Dropout rate in the blocks.", ge=0, lt=1)
    epoch_size: int = setting(500_000, "Maximum origins times nodes in an epoch.", ge=1)
    with_weather: bool = override_default(InputSettings, "with_weather", True)
    lr: float = override_default(TrainerSettings, "lr", 2e-3)
    batch_size: int = override_default(TrainerSettings, "batch_size", 16)
    max_epoch: int = override_default(TrainerSettings, "max_epoch", 16)
