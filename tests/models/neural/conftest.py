"""Configure TensorFlow as the product does (threads, oneDNN) before a test module imports it."""

import stcli.models.neural.backend  # noqa: F401
