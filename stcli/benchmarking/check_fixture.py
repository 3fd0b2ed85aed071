"""What the conformance checks of series models and of event models share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from stcli.benchmarking.training import train
from stcli.config.layers import ConfigLayer, get_model_reference
from stcli.models.neural.hardware import request_hardware
from stcli.models.registry import find_model
from stcli.models.settings import ModelSettings
from stcli.runs.run import Run


class CheckFailure(Exception):
    """A model failed a conformance check."""


def require(condition: Any, message: str) -> None:
    """Raise `CheckFailure` with `message` unless `condition` holds."""
    if not condition:
        raise CheckFailure(message)


def find_settings_type(model: str | Path, overrides: Mapping[str, Any]) -> type[ModelSettings]:
    """Return the settings class of the argument of `-m`."""
    layer = ConfigLayer.read("model", model)
    request_hardware({**layer.values, **overrides})  # a plug-in imports Keras when it is executed
    return find_model(get_model_reference(layer.name, layer.raw))


class BaseCheckFixture(ABC):
    """Trains one model on small synthetic datasets in `directory`."""

    def __init__(self, model: str | Path, overrides: Mapping[str, Any], directory: Path) -> None:
        self.model = model
        self.directory = directory
        self.settings_type = find_settings_type(model, overrides)
        self.overrides = {**self._get_default_overrides(), **overrides}

    @abstractmethod
    def make_data(self) -> Any:
        """Return the unmodified data."""

    @abstractmethod
    def write_dataset(self, data: Any, /) -> Path:
        """Write a variant of `make_data()` to a file."""

    def train_model(self, data: Any, **overrides: Any) -> Run:
        """Train on `data`, then delete its file, which a run must not depend on."""
        path = self.write_dataset(data)
        try:
            return train(self.model, path, self.overrides | overrides, runs_dir=self.directory / "runs")
        finally:
            path.unlink()

    @cached_property
    def run(self) -> Run:
        """The run on the unmodified data."""
        return self.train_model(self.make_data())

    @abstractmethod
    def _get_default_overrides(self) -> dict[str, Any]: ...

    def _select_declared_keys(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in settings.items() if key in self.settings_type.model_fields}
