"""The models that have two encoders: one of a window before each origin, and one of whole sequences."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, override

import numpy as np

from stcli.errors import InputError
from stcli.models.base import FitReport, PointProcess
from stcli.models.point_processes.neural import NeuralPointProcess
from stcli.models.point_processes.sequential import SCALER_FILE, SequencePointProcess
from stcli.models.point_processes.settings import SEQUENCE_MAX_EPOCH, WINDOW_MAX_EPOCH, EncoderChoiceSettings
from stcli.models.point_processes.simulation import SimulationState
from stcli.process import ProgressCallback
from stcli.tasks.distributions import InterEventDistribution
from stcli.tasks.histories import EventHistory, EventTrainingData


class EncoderSelector(PointProcess[EncoderChoiceSettings]):
    """Delegates to the point process of the encoder that the key `encoder` selects for the training data."""

    process: PointProcess[Any]

    @override
    def fit(self, training: EventTrainingData, seed: int, progress: ProgressCallback) -> FitReport:
        settings = self.settings
        needs_sequence = training.history.marks is not None or settings.with_calendar
        if needs_sequence and settings.encoder == "window":
            raise InputError("encoder:window reads neither marks nor the calendar. Use encoder:sequence.")
        prefers_sequence = needs_sequence or training.history.magnitudes is not None
        self._create_process(prefers_sequence if settings.encoder == "auto" else settings.encoder == "sequence")
        return self.process.fit(training, seed, progress)

    @override
    def get_best_settings(self) -> EncoderChoiceSettings:
        return self.process.get_best_settings()

    @override
    def predict(self, history: EventHistory, origins: np.ndarray) -> Iterator[InterEventDistribution]:
        return self.process.predict(history, origins)

    @override
    def start_simulation(self, history: EventHistory, origins: np.ndarray) -> SimulationState:
        return self.process.start_simulation(history, origins)

    @override
    def save(self, directory: Path) -> None:
        self.process.save(directory)

    @override
    def load(self, directory: Path) -> None:
        self._create_process((directory / SCALER_FILE).is_file())
        self.process.load(directory)

    def _create_process(self, reads_sequences: bool) -> None:
        max_epoch = self.settings.max_epoch or (SEQUENCE_MAX_EPOCH if reads_sequences else WINDOW_MAX_EPOCH)
        settings = self.settings.model_copy(update={"max_epoch": max_epoch})
        self.process = (SequencePointProcess if reads_sequences else NeuralPointProcess)(settings)
        self.process.hooks = self.hooks
