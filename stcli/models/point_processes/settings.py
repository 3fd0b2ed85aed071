"""The keys of each event model."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from stcli.models.neural.settings import TrainerSettings
from stcli.models.settings import ModelSettings
from stcli.settings import override_default, setting, split_commas

PUBLISHED_TIME_STEPS = (5, 10, 20, 40)
WINDOW_MAX_EPOCH = 14
SEQUENCE_MAX_EPOCH = 30
_HEADS = "stcli.models.point_processes.heads"
_NETWORKS = "stcli.models.point_processes.networks"


_ETASScale = Annotated[float, Field(ge=1e-30, le=1e30)]
_ETASValues = tuple[
    _ETASScale, _ETASScale, Annotated[float, Field(ge=0)], _ETASScale, Annotated[float, Field(gt=0, le=4)], _ETASScale
]


def _parse_time_steps(value: Any) -> Any:
    return PUBLISHED_TIME_STEPS if str(value).lower() == "auto" else split_commas(value)


class ExcitationSettings(ModelSettings):
    """The base class of the settings of Poisson and Hawkes."""

    kind = "events"
    forecaster = "stcli.models.point_processes.hawkes:Hawkes"
    is_stochastic = False
    supports_marks = True

    def get_kernel_count(self) -> int:
        """Return the number of exponential kernels."""
        return 0


class PoissonSettings(ExcitationSettings):
    """The keys of Poisson."""

    model = "Poisson"


class ETASSettings(ModelSettings):
    """The keys of ETAS."""

    model = "ETAS"
    kind = "events"
    forecaster = "stcli.models.point_processes.etas:ETAS"
    is_stochastic = False

    taper: bool = setting(True, "Fit the time T of the taper exp(-u / T). False: Ogata's pure power law.")
    parameters: Annotated[_ETASValues | None, BeforeValidator(split_commas)] = setting(
        None, "[μ,K,α,c,p,T] in time_unit, to use in place of a fit. m_c is the smallest training magnitude."
    )

    def get_unused_keys(self) -> set[str]:
        """Return `taper` if nothing is fitted."""
        return {"taper"} if self.parameters else set()


class HawkesSettings(ExcitationSettings):
    """The keys of Hawkes."""

    model = "Hawkes"

    kernels: int = setting(3, "Exponential kernels, each with its own decay.", ge=1, le=8)

    def get_kernel_count(self) -> int:
        """Return the number of exponential kernels."""
        return self.kernels


class EventTrainerSettings(ModelSettings, TrainerSettings):
    """The keys that all neural point processes share."""

    kind = "events"

    size_rnn: int = setting(64, "Width of the encoder.", ge=1)
    lr: float = override_default(TrainerSettings, "lr", 0.01)
    batch_size: PositiveInt | None = setting(  # type: ignore[assignment]
        None, "Events or segments per optimizer step. Null: 256 or 4,096 events, or fewer to keep 64 steps an epoch."
    )
    precision: Literal["auto", "float32", "tf32"] = setting("float32", "Of matrix products on a GPU; auto is tf32.")


class SequenceSettings(EventTrainerSettings):
    """The keys of a network that reads whole sequences."""

    forecaster = "stcli.models.point_processes.sequential:SequencePointProcess"
    supports_marks = True
    sequence_network: ClassVar[str]
    """The SequenceNetwork, as module:Class."""

    segment_length: int = setting(
        128,
        "Events in one pass. A longer sequence is cut into segments that overlap by half.",
        ge=2,
        multiple_of=2,
    )
    max_epoch: int = override_default(TrainerSettings, "max_epoch", SEQUENCE_MAX_EPOCH)


class EventNetworkSettings(EventTrainerSettings):
    """The keys of a network that reads a window of inter-event times before each origin."""

    forecaster = "stcli.models.point_processes.neural:NeuralPointProcess"
    training_keys = ("gap_inputs",)
    head: ClassVar[str]
    """The Head, as module:Class."""

    time_step: Annotated[tuple[PositiveInt, ...], BeforeValidator(_parse_time_steps), Field(min_length=1)] = setting(
        (40,), "Past inter-event times to read. Of a list, the best on validation is kept; auto is [5,10,20,40]."
    )
    gap_inputs: Literal["both", "log", "raw"] = setting(
        "both", "Standardized inputs for an inter-event time τ: log is ln τ, both adds ln(1 + τ / 4 mean τ), raw is τ."
    )
    max_epoch: int = override_default(TrainerSettings, "max_epoch", WINDOW_MAX_EPOCH)

    @property
    def head_parameter_count(self) -> int:
        """The approximate size of the head, for the memory estimate."""
        return self.size_rnn


class EncoderChoiceSettings(SequenceSettings, EventNetworkSettings):
    """The keys of a head that has both kinds of encoder."""

    forecaster = "stcli.models.point_processes.selection:EncoderSelector"

    encoder: Literal["auto", "window", "sequence"] = setting(
        "auto", "window reads time_step times. auto is sequence for marks, magnitudes or with_calendar, else window."
    )
    with_calendar: bool = setting(False, "Read the time of day and of week of each dated event.")
    max_epoch: PositiveInt | None = setting(  # type: ignore[assignment]
        None, f"Maximum number of epochs. Null: {WINDOW_MAX_EPOCH} for window, {SEQUENCE_MAX_EPOCH} for sequence."
    )


class DensitySettings(EventNetworkSettings):
    """The keys of a head whose published density can be defective."""

    density: Literal["proper", "published"] = setting(
        "proper", "proper integrates to 1. published is the paper's form, which may give no next event."
    )


class ConstantHazardSettings(EventNetworkSettings):
    """The keys of ConstantHazard."""

    model = "ConstantHazard"
    head = f"{_HEADS}:ConstantHazard"


class ExponentialHazardSettings(DensitySettings):
    """The keys of ExponentialHazard."""

    model = "ExponentialHazard"
    head = f"{_HEADS}:ExponentialHazard"

    # Only rare long inter-event times keep the hazard from rising ever faster, and a low limit would suppress them.
    clip_norm: PositiveFloat | None = override_default(TrainerSettings, "clip_norm", 100.0)


class PiecewiseHazardSettings(EventNetworkSettings):
    """The keys of PiecewiseHazard."""

    model = "PiecewiseHazard"
    head = f"{_HEADS}:PiecewiseHazard"

    size_div: int = setting(128, "Bins of equal width, up to the maximum training inter-event time.", ge=1)

    @property
    def head_parameter_count(self) -> int:
        """The approximate size of the head, for the memory estimate."""
        return self.size_rnn * self.size_div


class NeuralHazardSettings(EncoderChoiceSettings, DensitySettings):
    """The keys of NeuralHazard."""

    model = "NeuralHazard"
    head = f"{_HEADS}:NeuralHazard"
    sequence_network = f"{_NETWORKS}.neural_hazard:NeuralHazardNetwork"

    size_nn: int = setting(64, "Width of the monotone network.", ge=1)
    size_layer: int = setting(2, "encoder:window: hidden layers of the monotone network.", ge=1)
    num_layers: int = setting(2, "encoder:sequence: memory blocks.", ge=1)
    dropout: float = setting(0.1, "encoder:sequence: the dropout rate in each block.", ge=0, lt=1)

    @property
    def head_parameter_count(self) -> int:
        """The approximate size of the head, for the memory estimate."""
        return self.size_nn * (self.size_rnn + (self.size_layer - 1) * self.size_nn)


class LogNormMixSettings(EncoderChoiceSettings):
    """The keys of LogNormMix."""

    model = "LogNormMix"
    head = f"{_HEADS}:LogNormMix"
    sequence_network = f"{_NETWORKS}.lognormmix:LogNormMixNetwork"

    components: int = setting(64, "Log-normal components.", ge=1)

    @property
    def head_parameter_count(self) -> int:
        """The approximate size of the head, for the memory estimate."""
        return 3 * self.size_rnn * self.components


class IntensitySettings(SequenceSettings):
    """The keys of a network whose intensities have no integral in closed form."""

    training_keys = ("integral_points",)

    integral_points: int = setting(4, "Stratified random points for the integral over each training interval.", ge=1)
    early_stop_patience: float | None = override_default(TrainerSettings, "early_stop_patience", 10)


class RMTPPSettings(IntensitySettings):
    """The keys of RMTPP."""

    model = "RMTPP"
    sequence_network = f"{_NETWORKS}.rmtpp:RMTPP"

    lr: float = override_default(TrainerSettings, "lr", 0.003)


class NHPSettings(IntensitySettings):
    """The keys of NHP."""

    model = "NHP"
    sequence_network = f"{_NETWORKS}.nhp:NHP"


class THPSettings(IntensitySettings):
    """The keys of THP."""

    model = "THP"
    sequence_network = f"{_NETWORKS}.thp:THP"

    num_layers: int = setting(1, "Attention layers.", ge=1)
    num_heads: int = setting(4, "Attention heads, which divide size_rnn.", ge=1)

    @model_validator(mode="after")
    def _check_head_count(self) -> Self:
        if self.size_rnn % self.num_heads:
            raise ValueError(f"num_heads must divide size_rnn:{self.size_rnn}, got {self.num_heads}")
        return self


class S2P2Settings(IntensitySettings):
    """The keys of S2P2."""

    model = "S2P2"
    sequence_network = f"{_NETWORKS}.s2p2:S2P2"

    size_rnn: int = override_default(EventTrainerSettings, "size_rnn", 32)
    size_state: int = setting(16, "Complex states of each layer.", ge=1)
    num_layers: int = setting(4, "State-space layers.", ge=1)
    dropout: float = setting(0.1, "The dropout rate in each layer.", ge=0, lt=1)
