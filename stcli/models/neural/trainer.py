"""The trainer of all networks: Keras `fit` over batches of sample indices, with early stopping and checkpoints."""

import itertools
import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from stcli.errors import StcliError
from stcli.models.base import FitHooks, FitReport
from stcli.models.neural import backend
from stcli.models.neural.backend import Tensor, keras, ops
from stcli.models.neural.settings import TrainerSettings
from stcli.process import ProgressCallback

WARMUP_FRACTION = 0.05
MAX_WARMUP_STEPS = 500
MAX_GPU_STEPS_PER_CALL = 64
"""A compiled step can take less time on a GPU than a call from Python does."""

LossFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Maps a vector of sample indices, the number of completed steps, and their fraction of all steps to the loss."""

log = logging.getLogger(__name__)


@backend.disable_graph_optimizer()
def train_network(
    network: keras.Model,
    compute_loss: LossFunction,
    samples: np.ndarray,
    validate: Callable[[], float | None],
    metric_name: str,
    settings: TrainerSettings,
    seed: int,
    progress: ProgressCallback,
    hooks: FitHooks,
    max_steps_per_call: int = 1,
    max_epoch_samples: int | None = None,
) -> FitReport:
    """Minimize `compute_loss`, and leave the built `network` with the weights of the epoch that validates best.

    `validate` returns the metric `metric_name`. If it returns None, all epochs run and the last weights are kept.
    A `max_steps_per_call` above 1 reduces the overhead of steps that take only a few milliseconds.
    With `max_epoch_samples`, each epoch draws at most that many of the `samples`.
    """
    hardware = backend.describe_hardware(settings)
    if backend.GPU_NAME and backend.should_compile(settings.jit_compile):
        max_steps_per_call = MAX_GPU_STEPS_PER_CALL
    batch_size = min(settings.batch_size, len(samples))
    batch_count = max(1, len(samples[:max_epoch_samples]) // batch_size)
    call_count = math.ceil(batch_count / max_steps_per_call)
    steps_per_call = batch_count // call_count
    steps_per_epoch = call_count * steps_per_call
    objective = Objective(network, compute_loss, steps_per_epoch * settings.max_epoch)
    optimizer = FlatAdam(network.trainable_variables, settings, objective.total_steps)
    jit_compile = backend.should_compile(settings.jit_compile)
    objective.compile(optimizer, jit_compile=jit_compile, steps_per_execution=steps_per_call)
    callback = _TrainingCallback(objective, validate, metric_name, settings, progress, hooks)
    initial_epoch = len(callback.history)
    if initial_epoch:
        log.info(f"Resuming after epoch {initial_epoch}.")
    if not callback.stopped_by:
        epochs = iter_shuffled_epochs(samples, steps_per_epoch, batch_size, seed, initial_epoch)
        objective.fit(
            backend.make_index_dataset(epochs, batch_size),
            initial_epoch=initial_epoch,
            epochs=settings.max_epoch,
            steps_per_epoch=steps_per_epoch,
            callbacks=[callback],
            shuffle=False,
            verbose=0,
        )
    network.set_weights(callback.best_weights)
    warm_step_seconds = callback.step_seconds[2 * steps_per_call :] or callback.step_seconds
    return FitReport(
        parameters=count_parameters(network),
        epochs=len(callback.history),
        ms_per_sample=1000 * float(np.median(warm_step_seconds)) / batch_size,
        stopped_by=callback.stopped_by,
        history=callback.history,
        **hardware,
    )


def count_parameters(network: keras.Model) -> int:
    """Count the trainable parameters of `network`."""
    return sum(math.prod(weight.shape) for weight in network.trainable_weights)


def iter_shuffled_epochs(
    samples: np.ndarray, step_count: int, batch_size: int, seed: int, initial_epoch: int = 0
) -> Iterator[np.ndarray]:
    """Yield each epoch's (step, batch) samples, ordered by `seed` and the epoch alone. The remainder is dropped."""
    for epoch in itertools.count(initial_epoch):
        order = np.random.default_rng([seed, epoch]).permutation(samples).astype(np.int32)
        yield order[: step_count * batch_size].reshape(step_count, batch_size)


def should_stop_early(losses: Sequence[float], settings: TrainerSettings) -> bool:
    """Apply the early stopping rule to the validation loss of each epoch so far.

    The t-test is Welch's two-sided test of the last `early_stop_length` losses against as many before them.
    """
    if settings.uses_naive_stopping:
        return len(losses) - 1 - int(np.argmin(losses)) > settings.stopping_threshold
    length = settings.early_stop_length
    if len(losses) < 2 * length:
        return False
    from scipy.stats import ttest_ind_from_stats  # a slow import that short runs do not need

    earlier, recent = np.reshape(losses[-2 * length :], (2, length))
    if recent.mean() >= earlier.mean():
        return True
    statistics = [value for window in (earlier, recent) for value in (window.mean(), window.std(ddof=1), length)]
    return bool(ttest_ind_from_stats(*statistics, equal_var=False).pvalue > settings.stopping_threshold)


class Objective(keras.Model):
    """A loss function as a model whose output is its loss, so that `fit` can minimize it."""

    def __init__(self, network: keras.Model, loss_function: LossFunction, total_steps: int) -> None:
        super().__init__(dtype="float32")
        self.network = network
        self.loss_function = loss_function
        self.total_steps = total_steps
        self.global_step = self.add_weight((), "zeros", "int", trainable=False, name="global_step")
        self.built = True

    def call(self, samples: Tensor) -> Tensor:
        """Compute the loss of `samples`, and increment `global_step`."""
        global_step = ops.cast(self.global_step, "float32")
        self.global_step.assign_add(1)
        return self.loss_function(samples, global_step, global_step / self.total_steps)

    def compute_loss(
        self, x: Tensor, y: None, y_pred: Tensor, sample_weight: None = None, training: bool = True
    ) -> Tensor:
        """Add the regularization losses to the output of `call`."""
        return sum(self.losses, y_pred)

    def _symbolic_build(self, *arguments: Any, **options: Any) -> None:
        """Skip the extra trace that Keras makes if any layer was never called as a whole. All weights exist."""


class FlatAdam(keras.optimizers.Optimizer):
    """Adam on all weights as one vector, compiled. Keras's Adam traces and runs dozens of operations per weight."""

    def __init__(self, weights: Sequence[Any], settings: TrainerSettings, total_steps: int) -> None:
        super().__init__(settings.lr)
        self.adam = _PenalizedAdam(
            settings.weight_decay,
            learning_rate=_make_learning_rate(settings, total_steps),
            epsilon=settings.adam_epsilon,
            global_clipnorm=settings.clip_norm,
            use_ema=settings.weight_averaging is not None,
            ema_momentum=settings.weight_averaging or 0,
        )
        self.get_network_weights = lambda: weights  # Keras would track a plain attribute as optimizer state
        self.end_offsets = np.cumsum([math.prod(weight.shape) for weight in weights]).tolist()
        self.flat_weights = self.add_variable((self.end_offsets[-1],), name="flat_weights")
        self.adam.build([self.flat_weights])
        self.build(weights)

    @property
    def variables(self) -> list[Any]:
        """The optimizer's state, including that of the inner Adam."""
        return [*super().variables, *self.adam.variables]

    @override
    def apply(self, grads: Sequence[Tensor | None], trainable_variables: Any = None) -> None:
        weights = self.get_network_weights()
        variables = trainable_variables or weights
        by_id = {id(weight): grad for weight, grad in zip(variables, grads, strict=True) if grad is not None}
        gradients = [by_id[id(weight)] if id(weight) in by_id else ops.zeros(weight.shape) for weight in weights]
        self.flat_weights.assign(_flatten_tensors(weights))
        backend.compile_with_xla(lambda gradient: self.adam.apply([gradient]))(_flatten_tensors(gradients))
        self._assign_network_weights()

    def finalize_variable_values(self, var_list: Any = None) -> None:
        """Replace the weights with their moving average, if `weight_averaging` is set."""
        if self.adam.use_ema:
            self.adam.finalize_variable_values([self.flat_weights])
            self._assign_network_weights()

    def _assign_network_weights(self) -> None:
        segments = ops.split(self.flat_weights.value, self.end_offsets)[:-1]  # the last is empty
        for weight, segment in zip(self.get_network_weights(), segments, strict=True):
            value = ops.cast(ops.reshape(segment, weight.shape), weight.dtype)
            weight.assign(weight.constraint(value) if weight.constraint else value)


class _PenalizedAdam(keras.optimizers.Adam):
    """Adam with an L2 penalty that passes through its moments. Keras's `weight_decay` bypasses them, as AdamW's."""

    def __init__(self, penalty: float, **options: Any) -> None:
        super().__init__(name="adam", **options)
        self.penalty = penalty

    @override
    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        super().update_step(gradient + self.penalty * variable if self.penalty else gradient, variable, learning_rate)


def _flatten_tensors(tensors: Sequence[Tensor]) -> Tensor:
    vectors = [ops.reshape(ops.convert_to_tensor(tensor, "float32", sparse=False), (-1,)) for tensor in tensors]
    return ops.concatenate(vectors)


@dataclass
class _MilestoneDecay(keras.optimizers.schedules.LearningRateSchedule):
    """A rate or a schedule, multiplied by `factor` from each of `milestone_steps` on."""

    base_rate: Any
    milestone_steps: np.ndarray
    factor: float

    def __call__(self, step: Tensor) -> Tensor:
        rate = self.base_rate(step) if callable(self.base_rate) else self.base_rate
        is_passed = ops.greater_equal(ops.cast(step, "float32"), self.milestone_steps)
        return rate * ops.power(self.factor, ops.sum(ops.cast(is_passed, "float32")))


def _make_learning_rate(settings: TrainerSettings, total_steps: int) -> Any:
    rate = _make_base_rate(settings, total_steps)
    if not settings.lr_milestones:
        return rate
    steps_per_epoch = total_steps // settings.max_epoch
    return _MilestoneDecay(rate, steps_per_epoch * np.array(settings.lr_milestones, np.float32), settings.lr_decay)


def _make_base_rate(settings: TrainerSettings, total_steps: int) -> Any:
    if settings.lr_schedule == "constant":
        return settings.lr
    warmup_steps = min(int(WARMUP_FRACTION * total_steps), MAX_WARMUP_STEPS)
    initial_rate = settings.lr / (warmup_steps + 1)
    return keras.optimizers.schedules.CosineDecay(
        initial_rate, total_steps - warmup_steps, warmup_target=settings.lr, warmup_steps=warmup_steps
    )


@dataclass(eq=False)
class _TrainingCallback(keras.callbacks.Callback):
    """Times steps, validates and checkpoints each epoch, keeps the best weights, and stops training."""

    objective: Objective
    validate: Callable[[], float | None]
    metric_name: str
    settings: TrainerSettings
    progress: ProgressCallback
    hooks: FitHooks

    def __post_init__(self) -> None:
        super().__init__()
        objective = self.objective
        # The weights, the state of every random generator, and the optimizer's state: enough to resume exactly.
        self.variables = [*objective.network.variables, objective.global_step, *objective.optimizer.variables]
        self.history: list[dict[str, Any]] = []
        self.step_seconds: list[float] = []
        self.best_weights: list[np.ndarray] = []
        self.stopped_by: str | None = None
        self._restore_checkpoint()
        self.start_time = time.perf_counter() - (self.history[-1]["seconds"] if self.history else 0)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.step_start_time = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._check_divergence(float(logs["loss"]), self.settings.max_training_loss)
        now = time.perf_counter()
        steps_per_call = self.objective.steps_per_execution
        self.step_seconds += [(now - self.step_start_time) / steps_per_call] * steps_per_call
        step_count = len(self.step_seconds)
        self.progress("Training", step_count, self.objective.total_steps)
        time_budget = self.settings.time_budget
        if time_budget and now - self.start_time > time_budget and step_count < self.objective.total_steps:
            self._stop_training("time_budget")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        earlier_losses = [entry["validation"] for entry in self.history if entry["validation"] is not None]
        with self._use_averaged_weights():
            loss = self.validate()
            if loss is not None:
                self._check_divergence(loss, math.inf)
            if loss is None or loss < min(earlier_losses, default=math.inf):
                self.best_weights = self.objective.network.get_weights()
        seconds = time.perf_counter() - self.start_time
        self.history.append({"epoch": epoch + 1, "loss": float(logs["loss"]), "validation": loss, "seconds": seconds})
        if not self.stopped_by and loss is not None and should_stop_early([*earlier_losses, loss], self.settings):
            self._stop_training("early_stop")
        stop_reason = self.stopped_by
        if epoch + 1 == self.settings.max_epoch:
            self.stopped_by = stop_reason or "max_epoch"
        self._save_checkpoint()

        validation = "" if loss is None else f"  val_{self.metric_name} {loss:.5g}"
        losses = f"train_loss {logs['loss']:.4f}{validation}"
        log.info(f"Epoch {epoch + 1}/{self.settings.max_epoch}  {losses}  {seconds:.0f} s")
        if loss is not None:
            self.hooks.report_validation_loss(loss)
        if stop_reason:
            log.info(f"Stopped by {stop_reason}.")

    def _save_checkpoint(self) -> None:
        arrays = {f"variable{index}": variable.numpy() for index, variable in enumerate(self.variables)}
        arrays |= {f"best{index}": weight for index, weight in enumerate(self.best_weights)}
        arrays |= {"metadata": json.dumps([self.history, self.stopped_by]), "step_seconds": self.step_seconds}
        self.hooks.checkpoint.save("epoch", arrays)

    def _restore_checkpoint(self) -> None:
        arrays = next(self.hooks.checkpoint.iter_saved(), None)
        if not arrays:
            return
        for index, variable in enumerate(self.variables):
            variable.assign(arrays[f"variable{index}"])
        self.history, self.stopped_by = json.loads(arrays["metadata"].item())
        self.step_seconds = arrays["step_seconds"].tolist()
        self.best_weights = [array for key, array in arrays.items() if key.startswith("best")]

    @contextmanager
    def _use_averaged_weights(self) -> Iterator[None]:
        original_values = [variable.numpy() for variable in self.variables]
        self.objective.optimizer.finalize_variable_values()
        yield
        # The optimizer's state is restored too: JAX moves the averages instead of copying them.
        for variable, value in zip(self.variables, original_values, strict=True):
            variable.assign(value)

    def _stop_training(self, reason: str) -> None:
        self.objective.stop_training = True
        self.stopped_by = reason

    def _check_divergence(self, loss: float, limit: float) -> None:
        if not abs(loss) < limit:
            raise StcliError(
                f"Training diverged after {len(self.step_seconds)} steps: the loss became {loss:.3g}.\n"
                f"Try an lr below {self.settings.lr:g}."
            )
