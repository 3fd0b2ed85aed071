"""The closeness, period and trend windows: the lags that a forecast reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stcli.data.series import TimeSeries
from stcli.errors import InputError
from stcli.tasks.series import TrainingData, get_forecast_origins
from stcli.tasks.settings import InputSettings, WindowSettings


@dataclass(frozen=True)
class Window:
    """`length` lags that are `stride` slots apart."""

    length: int
    stride: int

    @property
    def lags(self) -> np.ndarray:
        """The distances in slots before the origin, oldest first."""
        return self.stride * np.arange(self.length, 0, -1)

    @property
    def max_lag(self) -> int:
        """The oldest lag, or 0 for an empty window."""
        return self.length * self.stride

    def get_offset(self, steps: Any) -> Any:
        """Return the shift in slots that aligns the window with the time of day or week of `steps`."""
        return steps % self.stride


Windows = dict[str, Window]


def make_windows(settings: WindowSettings, slots_per_day: int, days_per_week: int) -> Windows:
    """Return the closeness, period and trend windows by name."""
    return {
        "closeness": Window(settings.closeness_len, 1),
        "period": Window(settings.period_len, slots_per_day),
        "trend": Window(settings.trend_len, days_per_week * slots_per_day),
    }


def get_context_length(windows: Windows) -> int:
    """Return the number of slots that `windows` need before an origin."""
    return max(window.max_lag for window in windows.values())


def check_context_length(windows: Windows, series: TimeSeries, slot_count: int, limit_key: str = "data_range") -> None:
    """Raise InputError if a lag exceeds the `slot_count` that `limit_key` leaves, and suggest lengths that fit."""
    too_long = {name: window for name, window in windows.items() if window.max_lag > slot_count}
    if not too_long:
        return
    name, longest = max(too_long.items(), key=lambda item: item[1].max_lag)
    slot_count = max(slot_count, 0)
    lengths = {key: slot_count // 2 // window.stride for key, window in too_long.items()}  # half is left for targets
    if not any(lengths.get(key, window.length) for key, window in windows.items()):
        lengths["closeness"] = 1
    raise InputError(
        f"{name}_len:{longest.length} needs {longest.max_lag / series.clock.slots_per_day:.4g} days of history before "
        f"the first target, but {series.name} has {slot_count / series.clock.slots_per_day:.4g}.\n"
        f"Try -p {','.join(f'{key}_len:{length}' for key, length in lengths.items())}, or a longer {limit_key}."
    )


def get_first_target(training: TrainingData, settings: InputSettings) -> int:
    """Return the first training slot that has complete windows before it."""
    windows = make_windows(settings, training.series.clock.slots_per_day, training.series.clock.days_per_week)
    return training.get_first_slot(settings) + get_context_length(windows)


def get_train_origins(training: TrainingData, settings: InputSettings) -> np.ndarray:
    """Return the origins that have complete windows, and all their targets before the validation split."""
    windows = make_windows(settings, training.series.clock.slots_per_day, training.series.clock.days_per_week)
    start = training.get_first_slot(settings)
    slot_count = training.validation_start - training.horizon - start
    check_context_length(windows, training.series, slot_count, "train_data_length" if start else "data_range")
    return get_forecast_origins(get_first_target(training, settings), training.validation_start, training.horizon)
