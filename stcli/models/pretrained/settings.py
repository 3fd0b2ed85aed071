"""The settings of the pretrained models. No framework is imported."""

from typing import ClassVar, Literal, override

from pydantic import PositiveInt, field_validator

from stcli.files import expand_user_path
from stcli.models.neural.hardware import HardwareSettings
from stcli.models.settings import ModelSettings, QuantileSettings
from stcli.settings import override_default, setting


class ChronosSettings(ModelSettings, QuantileSettings):
    """The keys that the Chronos models share."""

    is_stochastic = False
    is_pretrained = True
    pipeline_name: ClassVar[str]
    """The class in the package `chronos` that the weights must be for."""

    pretrained_weights: str = setting(
        "", "A model's name on the Hugging Face hub, or a directory with config.json and model.safetensors."
    )
    weights_revision: str | None = setting(
        None, "A commit, tag or branch on the hub, or the revision that a run recorded. Null: the latest."
    )
    context_length: PositiveInt | None = setting(
        None, "Latest slots to read. Null: 56 days, but from 512 to 2,048 slots."
    )
    device: Literal["auto", "cpu", "gpu"] = override_default(HardwareSettings, "device", "auto")
    thread_count: PositiveInt | None = override_default(HardwareSettings, "thread_count", None)

    @field_validator("pretrained_weights")
    @classmethod
    def _resolve_directory(cls, source: str) -> str:
        if not source:
            raise ValueError("expected a model's name or a directory")
        path = expand_user_path(source)
        return str(path.resolve()) if path.is_dir() else source


class ChronosBoltSettings(ChronosSettings):
    """Chronos-Bolt, which forecasts each channel of each node alone."""

    model = "ChronosBolt"
    forecaster = "stcli.models.pretrained.chronos:ChronosBolt"
    pipeline_name = "ChronosBoltPipeline"

    pretrained_weights: str = override_default(ChronosSettings, "pretrained_weights", "amazon/chronos-bolt-base")


class Chronos2Settings(ChronosSettings):
    """Chronos-2, which forecasts the channels of a node together, from its covariates too."""

    model = "Chronos2"
    forecaster = "stcli.models.pretrained.chronos:Chronos2"
    pipeline_name = "Chronos2Pipeline"

    pretrained_weights: str = override_default(ChronosSettings, "pretrained_weights", "amazon/chronos-2")
    with_weather: bool = setting(True, "Read the covariates that are known in advance.")
    with_past_covariates: bool = setting(
        False, "Also read the past-only covariates. Each feature takes as much time as a channel."
    )

    @override
    def get_unused_keys(self) -> set[str]:
        return set() if self.with_weather else {"with_past_covariates"}
