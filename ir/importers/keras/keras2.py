"""Restates a Keras 2 layer's arguments so that Keras 3 builds the same layer."""

from typing import Any

import keras

HARD_SIGMOID = "keras2_hard_sigmoid"

_FULL_KERNELS = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
_LEFTOVERS = {
    "DepthwiseConv": _FULL_KERNELS,
    "SeparableConv": _FULL_KERNELS,
    "Transpose": ("groups",),
    "SpatialDropout": ("trainable", "noise_shape"),
    "MultiHeadAttention": ("query_shape", "key_shape", "value_shape"),
    "Random": ("rng_type",),
}
"""By a part of the class's name: arguments that Keras 3 refuses, and that change no result."""
_SWITCHES = ("time_major", "ragged")  # Keras 3 lacks them, which only matters where they are on
_ACTIVATIONS = {"hard_sigmoid": HARD_SIGMOID, "softmax_v2": "softmax"}


def hard_sigmoid(x: Any) -> Any:
    """Keras 3 gave the name to a function with the slope 1/6. Old LSTMs have it by default."""
    return keras.ops.clip(0.2 * x + 0.5, 0.0, 1.0)


def activation(name: str) -> str:
    return _ACTIVATIONS.get(name, name)


def arguments(kind: str, given: dict[str, Any], is_h5: bool) -> dict[str, Any]:
    idle = [key for key in _SWITCHES if not given.get(key)]
    idle += [key for part, keys in _LEFTOVERS.items() if part in kind for key in keys]
    kept = {key: value for key, value in given.items() if key not in idle}
    if kind in ("GRU", "GRUCell"):
        kept.setdefault("reset_after", False)
    if not is_h5:  # Keras 3 sees to this itself only in an .h5
        shape = kept.pop("batch_input_shape", None)
        if kind == "InputLayer":
            kept["batch_shape"] = shape
    return kept
