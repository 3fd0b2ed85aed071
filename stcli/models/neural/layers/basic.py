"""Dense layers, normalization, and convolutions over time. These are matrix products, which are fastest on a CPU."""

from typing import Any

from stcli.models.neural.backend import Tensor, keras, ops

EXTERNAL_UNITS = 10


class Linear(keras.layers.Dense):
    """A dense layer that is one matrix product at any input rank."""

    def call(self, x: Tensor, training: Any = None) -> Tensor:
        """Map (..., feature) to (..., units)."""
        return ops.reshape(super().call(ops.reshape(x, (-1, x.shape[-1]))), (*x.shape[:-1], self.units))


class LayerSequence(keras.layers.Layer):
    """Layers in series. Unlike `keras.Sequential` it builds no symbolic graph, so any axis can be the batch."""

    def __init__(self, *layers: keras.layers.Layer) -> None:
        super().__init__()
        self.sublayers = list(layers)
        self.built = True

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        """Apply each layer in turn. Keras propagates `training`."""
        for layer in self.sublayers:
            x = layer(x)
        return x


class NodeLayerNorm(keras.layers.Layer):
    """Layer normalization over nodes and features, and also over time if `over_time` is true."""

    def __init__(self, epsilon: float, over_time: bool = False, affine: bool = True) -> None:
        super().__init__()
        self.epsilon = epsilon
        self.over_time = over_time
        self.affine = affine

    def build(self, shape: tuple[int, ...]) -> None:
        """Create the gain and the offset, if `affine` is true."""
        if self.affine:
            shape = (shape[0] if self.over_time else 1, shape[1], 1, shape[3])
            self.gain = self.add_weight(shape, "ones", name="gain")
            self.offset = self.add_weight(shape, "zeros", name="offset")

    def call(self, x: Tensor) -> Tensor:
        """Normalize each sample of (time, node, batch, feature)."""
        centered = x - self._compute_mean(x)
        x = centered * ops.rsqrt(self._compute_mean(ops.square(centered)) + self.epsilon)
        return x * self.gain + self.offset if self.affine else x

    def _compute_mean(self, x: Tensor) -> Tensor:
        """Reduce in two stages, since non-adjacent axes would need a transpose."""
        return ops.mean(ops.mean(x, -1, keepdims=True), (0, 1) if self.over_time else 1, keepdims=True)


def make_batch_norm(**options: Any) -> keras.layers.Layer:
    """Make a batch normalization with PyTorch's momentum. At Keras's 0.99 the statistics lag in a short training."""
    return keras.layers.BatchNormalization(momentum=0.9, **options)


def make_small_initializer() -> keras.initializers.Initializer:
    """Make an output layer's initializer, so that the first forecasts are near the scaler's center."""
    return keras.initializers.VarianceScaling(1e-3)


def make_built_linear(input_size: int, units: int, initializer: str = "glorot_uniform") -> Linear:
    """Make a float32 dense layer whose weights exist before its first call."""
    layer = Linear(units, kernel_initializer=initializer, dtype="float32")
    layer.build((None, input_size))
    return layer


def make_uniform_linear(input_size: int, units: int, activation: str | None = None) -> Linear:
    """Make a dense layer whose kernel and bias start as in PyTorch, uniform within 1 / sqrt(`input_size`)."""
    limit = input_size**-0.5
    kernel, bias = (keras.initializers.RandomUniform(-limit, limit) for _ in range(2))
    return Linear(units, activation, kernel_initializer=kernel, bias_initializer=bias)


def project_features(x: Tensor, kernel: Tensor) -> Tensor:
    """Compute `x @ kernel` as one matrix product, which is much faster than a batch of small ones."""
    return ops.reshape(ops.matmul(ops.reshape(x, (-1, x.shape[-1])), kernel), (*x.shape[:-1], kernel.shape[-1]))


def append_features(x: Tensor, features: Tensor) -> Tensor:
    """Concatenate `features` to the last axis of `x`, broadcast over the other axes."""
    return ops.concatenate([x, ops.broadcast_to(features, (*x.shape[:-1], features.shape[-1]))], axis=-1)


def append_externals(x: Tensor, externals: Tensor, embedding: keras.layers.Layer) -> Tensor:
    """Append `embedding(externals)` to every node of (..., batch, feature), unless there is no external feature."""
    return append_features(x, embedding(externals)) if externals.shape[-1] else x


def slice_steps(x: Tensor, start: int, length: int) -> Tensor:
    """Return `x[start : start + length]` by a split, whose gradient is many times as fast as a slice's."""
    return x if length == x.shape[0] else ops.split(x, [start, start + length])[1]


def take_last_steps(x: Tensor, step_count: int) -> Tensor:
    """Return `x[-step_count:]`."""
    return slice_steps(x, x.shape[0] - step_count, step_count)


def unfold_time(x: Tensor, kernel_size: int, dilation: int = 1) -> Tensor:
    """Concatenate each step's `kernel_size` inputs, oldest first. `Linear` on the result is an unpadded convolution."""
    length = x.shape[0] - (kernel_size - 1) * dilation
    return ops.concatenate([slice_steps(x, index * dilation, length) for index in range(kernel_size)], axis=-1)


def flatten_time(x: Tensor) -> Tensor:
    """Reshape (time, ..., feature) to (..., time * feature)."""
    return ops.concatenate(ops.unstack(x), axis=-1)


def pad_time(x: Tensor, length: int) -> Tensor:
    """Prepend zeros to the first axis of `x` if it is shorter than `length`."""
    padding = length - x.shape[0]
    return ops.pad(x, [(padding, 0), *[(0, 0)] * (len(x.shape) - 1)]) if padding > 0 else x
