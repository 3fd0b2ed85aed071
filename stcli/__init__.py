"""Train, score and compare urban forecasting models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stcli.benchmarking.comparison import compare
    from stcli.benchmarking.conformance import check
    from stcli.benchmarking.suite import benchmark
    from stcli.benchmarking.training import resume, train
    from stcli.benchmarking.tuning import tune as tune
    from stcli.evaluation.samples import load_data
    from stcli.graphs.settings import GraphSettings as GraphSettings
    from stcli.models.base import FitReport as FitReport
    from stcli.models.base import Forecaster as Forecaster
    from stcli.models.base import PointProcess as PointProcess
    from stcli.models.neural.network import Network as Network
    from stcli.models.neural.settings import NetworkSettings as NetworkSettings
    from stcli.models.neural.torch_network import TorchNetwork as TorchNetwork
    from stcli.models.settings import ModelSettings as ModelSettings
    from stcli.preprocessing.covariates import CovariateEncoder as CovariateEncoder
    from stcli.reporting.count_plot import plot_counts as plot_counts
    from stcli.reporting.forecast_plot import plot_forecast as plot_forecast
    from stcli.runs.external import score_predictions
    from stcli.runs.inspection import inspect
    from stcli.runs.issued import score_forecast as score_forecast
    from stcli.runs.store import load_run
    from stcli.settings import setting as setting
    from stcli.tasks.distributions import InterEventDistribution as InterEventDistribution
    from stcli.tasks.distributions import split_into_chunks as split_into_chunks
    from stcli.tasks.histories import EventHistory as EventHistory

# `import *` omits `tune`, which needs an extra, and the classes for plug-ins, of which the networks load Keras.
__all__ = ["benchmark", "check", "compare", "inspect", "load_data", "load_run", "resume", "score_predictions", "train"]

_MODULES = {
    "train": "stcli.benchmarking.training",
    "resume": "stcli.benchmarking.training",
    "load_run": "stcli.runs.store",
    "score_predictions": "stcli.runs.external",
    "score_forecast": "stcli.runs.issued",
    "plot_counts": "stcli.reporting.count_plot",
    "plot_forecast": "stcli.reporting.forecast_plot",
    "compare": "stcli.benchmarking.comparison",
    "benchmark": "stcli.benchmarking.suite",
    "tune": "stcli.benchmarking.tuning",
    "inspect": "stcli.runs.inspection",
    "load_data": "stcli.evaluation.samples",
    "check": "stcli.benchmarking.conformance",
    "Network": "stcli.models.neural.network",
    "TorchNetwork": "stcli.models.neural.torch_network",
    "Forecaster": "stcli.models.base",
    "PointProcess": "stcli.models.base",
    "EventHistory": "stcli.tasks.histories",
    "InterEventDistribution": "stcli.tasks.distributions",
    "split_into_chunks": "stcli.tasks.distributions",
    "CovariateEncoder": "stcli.preprocessing.covariates",
    "FitReport": "stcli.models.base",
    "setting": "stcli.settings",
    "ModelSettings": "stcli.models.settings",
    "NetworkSettings": "stcli.models.neural.settings",
    "GraphSettings": "stcli.graphs.settings",
}


def __getattr__(name: str) -> Any:
    """Import a name of the API on first use, so that the command line starts without NumPy."""
    if name not in _MODULES:
        raise AttributeError(f"module 'stcli' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*_MODULES, "errors"]
