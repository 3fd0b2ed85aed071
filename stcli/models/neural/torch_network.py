"""The base class of a plug-in that wraps a PyTorch module. Importing it selects the torch backend."""

from importlib.util import find_spec
from typing import Any

from stcli.errors import InputError
from stcli.models.neural import hardware

if find_spec("torch"):  # without it the class can be documented, but not instantiated
    hardware.request_hardware({"backend": "torch"} | hardware.get_request().model_dump(exclude_none=True))

from stcli.models.neural import backend
from stcli.models.neural.backend import Tensor, keras
from stcli.models.neural.network import Batch, Context, Network

if backend.IS_TORCH:
    import torch


class TorchNetwork(Network):
    """The base class of a network that is a plain `torch.nn.Module`. A subclass implements `make_module`.

    The module maps (batch, time, node, feature) to a scaled forecast of shape (batch, step, node, channel). Time is
    that of `Batch.sequence`. The features are the scaled channels, the lag if `with_tpe`, and then, if `with_calendar`,
    the time of day and the weekday as fractions from 0 to below 1. Parameters and persistent buffers are stored.
    """

    def __init__(self, settings: Any, context: Context) -> None:
        if not backend.IS_TORCH:
            raise InputError(
                f"{type(self).__name__} needs backend:torch, but this process has loaded Keras with {backend.NAME}. "
                "Set no other backend, and use a new process if a Keras network ran in this one."
            )
        super().__init__(settings, context)
        feature_count = context.channels + settings.with_tpe + 2 * settings.with_calendar
        module = self.make_module(settings.sequence_length, feature_count)
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"{type(self).__name__}.make_module must return a torch.nn.Module, got {module!r}.")
        self.wrapper = keras.layers.TorchModuleWrapper(module, dtype="float32")
        stored_names = module.state_dict().keys()
        self.buffer_weights = {
            name: _share_buffer(buffer)
            for name, buffer in module.named_buffers()
            if name in stored_names and buffer.layout == torch.strided
        }

    def make_module(self, time_length: int, feature_count: int) -> Any:
        """Create the `torch.nn.Module`, from `self.settings` and `self.context`.

        Args:
            time_length: The length of the input's time axis.
            feature_count: The length of the input's last axis.
        """
        raise InputError(f"{type(self).__name__} must implement make_module(self, time_length, feature_count).")

    def call(self, batch: Batch, training: bool = False) -> Tensor:
        """Apply the module to the sequence and its calendar features."""
        x = batch.sequence.float()
        if self.settings.with_calendar:
            time_of_day = batch.slot_of_day / self.context.slots_per_day
            calendar = torch.stack([time_of_day, batch.weekday.argmax(-1) / 7], -1)[:, : x.shape[1], None]
            x = torch.cat([x, calendar.expand(*x.shape[:-1], -1)], -1)
        if training:  # a checkpoint holds `seed_generator`, but not PyTorch's own generator
            torch.manual_seed(hash(tuple(self.seed_generator.next().tolist())))
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.settings.precision == "bfloat16"):
            forecast = self.wrapper(x, training=bool(training))
        self._track_replaced_buffers()
        return forecast

    def _track_replaced_buffers(self) -> None:
        """Restore the sharing of each buffer that `forward` assigned to, as opposed to updating it in place."""
        for name, weight in self.buffer_weights.items():
            buffer = self.wrapper.module.get_buffer(name)
            if buffer.data_ptr() != weight.value.data_ptr():
                weight.value.data = buffer.data


def _share_buffer(buffer: Tensor) -> keras.Variable:
    """Return a non-trainable weight on the memory of `buffer`."""
    parameter = torch.nn.Parameter(buffer, requires_grad=False)
    return keras.Variable(parameter, dtype=buffer.dtype, trainable=False, autocast=False)
