"""Built-in models and plug-ins by name. A model's code is imported only when it is used."""

import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from stcli import plugins
from stcli.errors import InputError, require_extra, suggest_closest_match
from stcli.models import settings as classical_settings
from stcli.models.neural.hardware import HardwareSettings, activate_hardware
from stcli.models.neural.networks import settings as network_settings
from stcli.models.point_processes import settings as point_process_settings
from stcli.models.pretrained import settings as pretrained_settings
from stcli.models.settings import ModelSettings
from stcli.models.stmixer import settings as stmixer_settings

if TYPE_CHECKING:
    from stcli.data.time_index import TimeIndex
    from stcli.models.base import Forecaster, PointProcess

MODELS: dict[str, type[ModelSettings]] = {
    member.model: member
    for module in (classical_settings, network_settings, stmixer_settings, pretrained_settings, point_process_settings)
    for member in vars(module).values()
    if isinstance(member, type) and issubclass(member, ModelSettings) and "model" in vars(member)
}


def find_model(name: str) -> type[ModelSettings]:
    """Return the settings class of a built-in model, or execute the plug-in that `name` refers to."""
    for model_name, settings in MODELS.items():
        if model_name.casefold() == name.casefold():
            return settings
    if plugins.is_file_reference(name):
        return load_plugin_model(plugins.PluginSource.read(name))
    if is_plugin(name):
        return _make_settings_class(plugins.load(name, "stcli.models"), name, plugins.read_source(name, "stcli.models"))
    names = [*MODELS, *plugins.list_entry_points("stcli.models")]
    raise InputError(
        f"model:{name} is not known.{suggest_closest_match(name, names)} The models are {', '.join(names)}; "
        "name your own as FILE.py:CLASS."
    )


def is_plugin(name: str) -> bool:
    """Return whether `name` is FILE.py:CLASS or an entry point that no built-in model shadows."""
    if name.casefold() in map(str.casefold, MODELS):
        return False
    return plugins.is_file_reference(name) or name in plugins.list_entry_points("stcli.models")


def load_plugin_model(source: plugins.PluginSource) -> type[ModelSettings]:
    """Execute `source`, and return the settings class of its model."""
    if any(b"TorchNetwork" in content for content in source.sources.values()):
        with require_extra("torch", "stcli.TorchNetwork"):
            import_module("torch")
        import_module("stcli.models.neural.torch_network")  # selects the backend before the plug-in imports Keras
    elif any(re.search(rb"keras|tensorflow", content) for content in source.sources.values()):
        import_module("stcli.models.neural.backend")  # configures TensorFlow before the plug-in imports it
    return _make_settings_class(source.load(), f"{source.path}:{source.name}", source)


@cache
def _make_settings_class(model: Any, reference: str, source: plugins.PluginSource) -> type[ModelSettings]:
    from stcli.models.base import PointProcess  # on use: it needs NumPy

    base = getattr(model, "Settings", None)
    if not (isinstance(model, type) and isinstance(base, type) and issubclass(base, ModelSettings)):
        raise InputError(f"{reference} must be a subclass of stcli.Network, stcli.Forecaster or stcli.PointProcess.")
    attribute = "network" if hasattr(model, "training_loss") else "forecaster"
    if attribute not in base.__class_vars__:
        raise InputError(f"The Settings of {reference} must be a subclass of stcli.NetworkSettings.")
    namespace = {"model": reference, "plugin_source": source, attribute: f"{model.__module__}:{model.__qualname__}"}
    namespace["kind"] = "events" if issubclass(model, PointProcess) else "series"
    return type(base.__name__, (base,), namespace)


def make_forecaster(
    settings: ModelSettings, horizon: int, clock: TimeIndex, members: Mapping[str, ModelSettings] | None = None
) -> Forecaster[Any]:
    """Make an unfitted model of a series, with its `members` if it is an ensemble."""
    arguments = [settings, horizon, clock.slots_per_day]
    if members:
        arguments.append({name: make_forecaster(member, horizon, clock) for name, member in members.items()})
    forecaster = _import_model_class(settings)(*arguments)
    forecaster.days_per_week = clock.days_per_week
    return forecaster


def make_point_process(settings: ModelSettings) -> PointProcess[Any]:
    """Make an unfitted model of events."""
    return _import_model_class(settings)(settings)


def _import_model_class(settings: ModelSettings) -> Any:
    if isinstance(settings, HardwareSettings):
        activate_hardware(settings)
    return resolve_name(settings.forecaster)
