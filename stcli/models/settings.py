"""The base class of model settings, and the settings of the non-neural series models. No framework is imported."""

from typing import Annotated, ClassVar, Literal, Self, override

from pydantic import BeforeValidator, NonNegativeInt, field_validator, model_validator

from stcli.data.settings import Kind
from stcli.graphs.settings import GraphSettings
from stcli.plugins import PluginSource
from stcli.settings import Names, Settings, override_default, setting, split_commas
from stcli.tasks.settings import (
    DECILES,
    Imputation,
    InputSettings,
    MetricSettings,
    TrainingRangeSettings,
    WindowSettings,
)

EXACT_SAMPLES = 3000

_AutoAsNone = BeforeValidator(lambda value: None if str(value).lower() == "auto" else split_commas(value))


class ModelSettings(Settings):
    """The base class of a model's keys, which are declared with `setting`.

    Attributes:
        model: The value of a YAML's `model` key. Setting it in a settings module of stcli registers the model.
        needs_grid: Whether the nodes must be the cells of a grid.
        supports_marks: Whether a model of events forecasts their marks.
        is_stochastic: Whether the seed can change the forecasts.
        is_pretrained: Whether the weights were learned from other data, which may include public test data.
    """

    model: ClassVar[str]
    kind: ClassVar[Kind] = "series"
    needs_grid: ClassVar[bool] = False
    supports_marks: ClassVar[bool] = False
    is_stochastic: ClassVar[bool] = True
    is_pretrained: ClassVar[bool] = False
    forecaster: ClassVar[str]
    """The model's class as module:Class, which is imported on use."""
    plugin_source: ClassVar[PluginSource | None] = None
    training_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that concern training, and not the published architecture."""

    fit_once: bool = setting(False, "Fit on the first fold alone, and forecast every fold with that model.")

    @property
    def uses_covariates(self) -> bool:
        """Whether the key `with_weather` is true and has an effect. A plug-in without that key may read any."""
        is_enabled = getattr(self, "with_weather", self.plugin_source is not None)
        return is_enabled and "with_weather" not in self.get_unused_keys()

    def get_unused_keys(self) -> set[str]:
        """Return the keys that have no effect under the other settings."""
        return set()

    def get_member_configs(self) -> tuple[str, ...]:
        """Return the names or paths of the YAMLs of an ensemble's members."""
        return ()

    def get_graph_settings(self) -> GraphSettings | None:
        """Return the settings of the graphs that the model reads, or None if it reads none."""
        return self if isinstance(self, GraphSettings) else None


class QuantileSettings(Settings):
    """The key of the models that forecast quantiles."""

    quantile_levels: Annotated[tuple[float, ...], BeforeValidator(split_commas)] = setting(
        (0.025, 0.05, *DECILES, 0.95, 0.975),
        "The quantiles of loss:pinball or a pretrained model. 0.5 is always among them.",
    )

    @field_validator("quantile_levels")
    @classmethod
    def _sort_levels(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        if not all(0 < level < 1 for level in levels) or not set(levels) - {0.5}:
            raise ValueError("expected levels above 0 and below 1, such as [0.1,0.5,0.9]")
        return tuple(sorted({*levels, 0.5}))


class WindowMeanSettings(ModelSettings):
    """A baseline that averages the values in fixed windows."""

    forecaster = "stcli.models.baselines:WindowMean"
    is_stochastic = False

    def windows(self) -> WindowSettings:
        """Return the windows to average."""
        raise NotImplementedError


class HMSettings(WindowMeanSettings, WindowSettings):
    """The historical mean."""

    model = "HM"

    @override
    def windows(self) -> WindowSettings:
        return self


class NaiveSettings(WindowMeanSettings):
    """The last value."""

    model = "Naive"

    @override
    def windows(self) -> WindowSettings:
        return WindowSettings(closeness_len=1, period_len=0, trend_len=0)


class SeasonalNaiveSettings(WindowMeanSettings):
    """The value of one season earlier."""

    model = "SeasonalNaive"

    season: Literal["week", "day"] = setting("week", "Repeat the value of one week or one day before.")

    @override
    def windows(self) -> WindowSettings:
        weekly = self.season == "week"
        return WindowSettings(closeness_len=0, period_len=int(not weekly), trend_len=int(weekly))


class HistoricalInertiaSettings(ModelSettings):
    """The latest `target_length` values, repeated."""

    model = "HistoricalInertia"
    forecaster = "stcli.models.baselines:HistoricalInertia"
    is_stochastic = False

    imputation: Imputation = override_default(InputSettings, "imputation", "zero")


class PerNodeSettings(ModelSettings, TrainingRangeSettings):
    """A local model: one fit for each node and channel."""

    is_stochastic = False


class ARIMASettings(PerNodeSettings):
    """Seasonal ARIMA."""

    model = "ARIMA"
    forecaster = "stcli.models.local.arima:ARIMA"

    order: Annotated[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] | None, _AutoAsNone] = setting(
        (6, 0, 1), "[p,d,q]: AR terms, differences and MA terms. auto or null: chosen for each node."
    )
    seasonal_order: Annotated[
        tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt], BeforeValidator(split_commas)
    ] = setting((0, 0, 0, 0), "[P,D,Q,s]: the same, over seasons of s slots.")
    max_ar: int = setting(6, "auto: the maximum number of AR terms.", ge=0)
    max_d: int = setting(2, "auto: the maximum number of differences.", ge=0)
    max_ma: int = setting(4, "auto: the maximum number of MA terms.", ge=0)
    closeness_len: int = setting(24, "Latest slots to read, beside those that the seasonal terms need.", ge=1)

    @override
    def get_unused_keys(self) -> set[str]:
        return {"max_ar", "max_d", "max_ma"} if self.order else set()

    @model_validator(mode="after")
    def _check_season_length(self) -> Self:
        ar, _, ma = self.order or (0, 0, 0)
        *terms, season = self.seasonal_order
        max_lag = max(1, ar if terms[0] else 0, ma if terms[2] else 0)
        if any(terms) and season <= max_lag:
            raise ValueError(f"With this order, the season in seasonal_order should be more than {max_lag} slot(s)")
        return self


class HMMSettings(PerNodeSettings):
    """A hidden Markov model with Gaussian emissions."""

    model = "HMM"
    forecaster = "stcli.models.local.hmm:HMM"

    num_components: int = setting(8, "Number of hidden states.", ge=1)
    n_iter: int = setting(100, "Maximum number of Baum-Welch iterations.", ge=1)
    closeness_len: int = setting(12, "Latest slots to read.", ge=1)


class BoostingSettings(ModelSettings):
    """The keys that all boosted trees share."""

    n_estimators: int = setting(100, "Number of trees.", ge=1)
    max_depth: int = setting(3, "Maximum depth of a tree.", ge=1)
    learning_rate: float = setting(0.3, "The shrinkage factor of each tree.", gt=0, le=1)


class TreeSettings(PerNodeSettings, BoostingSettings, WindowSettings):
    """Boosted trees for each node, on its own windows."""

    forecaster = "stcli.models.local.trees:NodeTrees"

    reg_lambda: float = setting(1, "The penalty on squared leaf values.", ge=0)
    tree_method: Literal["auto", "exact", "hist"] = setting(
        "auto", f"Try every split (exact) or 256 a feature (hist). auto is exact below {EXACT_SAMPLES:,} samples."
    )
    base_score: float | None = setting(None, "The forecast before the first tree. Null: the node's mean.")


class XGBoostSettings(TreeSettings):
    """Boosted trees with XGBoost's defaults."""

    model = "XGBoost"


class GBRTSettings(TreeSettings):
    """Boosted trees with scikit-learn's defaults."""

    model = "GBRT"

    learning_rate: float = override_default(TreeSettings, "learning_rate", 0.1)
    reg_lambda: float = override_default(TreeSettings, "reg_lambda", 0)


class STBoostSettings(BoostingSettings, MetricSettings, GraphSettings, TrainingRangeSettings, QuantileSettings):
    """One boosted model for all nodes, on the residuals of a seasonal baseline."""

    model = "STBoost"
    forecaster = "stcli.models.stboost.forecaster:STBoost"

    n_estimators: int = override_default(BoostingSettings, "n_estimators", 150)
    max_depth: int = override_default(BoostingSettings, "max_depth", 8)
    learning_rate: float = override_default(BoostingSettings, "learning_rate", 0.08)
    baseline_days: int = setting(8, "The baseline is the median of this many recent days of a type.", ge=1)
    recent_days: int = setting(0, "Also read the residuals of this many whole days, for long horizons.", ge=0)
    max_samples: int = setting(1_000_000, "Fit on a random sample of about this many targets, if there are more.", ge=1)
    with_weather: bool = override_default(InputSettings, "with_weather", True)
    loss: Literal["rmse", "mse", "mae", "huber", "pinball"] | None = setting(
        None, "pinball: train for quantile_levels. The other losses are for networks, and are ignored."
    )

    @property
    def objective(self) -> str:
        """The metric that the point forecast minimizes. The median minimizes MAE."""
        return "mae" if self.loss == "pinball" else self.metric

    @override
    def get_unused_keys(self) -> set[str]:
        return set() if self.loss == "pinball" else {"loss", "quantile_levels"}


class EnsembleSettings(ModelSettings, MetricSettings):
    """A blend of other models by step and quantile."""

    model = "Ensemble"
    forecaster = "stcli.models.ensemble.forecaster:Ensemble"
    is_stochastic = False  # its members may be

    members: Names = setting(
        ("STBoost", "STMixer"), "Names or YAML paths of the models to blend. Each gets the other keys too."
    )
    pretrained_origin_count: int = setting(
        12, "With a pretrained member, fit the weights on at most this many validation origins.", ge=1
    )

    @override
    def get_member_configs(self) -> tuple[str, ...]:
        return self.members
