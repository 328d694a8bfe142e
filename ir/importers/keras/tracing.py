"""Saves a Keras model's inference as a SavedModel in which ports and ops have the layers' names."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ir.errors import TosaqError
from ir.importers.keras.loading import refusing_failure


def save(model: Any, folder: Path) -> None:
    if not getattr(model, "inputs", None):
        raise TosaqError(
            "invalid_model",
            "The Keras model has no input shape. Begin it with keras.Input(shape), and save it "
            "again.",
        )
    # TensorFlow would change the user's names, so the signature gets them afterwards.
    inputs = {f"input_{at}": tensor.name for at, tensor in enumerate(model.inputs)}
    outputs: dict[str, str] = {}

    def serve(*tensors: Any) -> dict[str, Any]:
        structure = model.input if hasattr(model, "output_names") else tensors[0]
        results = model(keras.tree.pack_sequence_as(structure, tensors), training=False)
        names = _output_names(model, results)
        outputs.update((f"output_{at}", name) for at, name in enumerate(names))
        return dict(zip(outputs, keras.tree.flatten(results), strict=True))

    with refusing_failure("export"):
        for layer, scope in _layers(model, "", set()):
            _keep_name(layer, scope)
            if isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()  # an .h5 leaves this undone inside a nested model
        specs = [
            tf.TensorSpec(x.shape, x.dtype, name)
            for name, x in zip(inputs, model.inputs, strict=True)
        ]
        function = tf.function(serve, autograph=False).get_concrete_function(*specs)
        holder = tf.Module()
        holder.held = list(function.variables)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(holder, str(folder), function, options)
    _rename_ports(folder / "saved_model.pb", inputs, outputs)


def _layers(model: Any, prefix: str, seen: set[int]) -> Iterator[tuple[Any, str]]:
    """Each layer once, with the scope for its ops: its name, after those of models around it."""
    for layer in model.layers:
        if id(layer) not in seen:
            seen.add(id(layer))
            scope = prefix + re.sub(r"^(?=[^A-Za-z0-9.])|[^A-Za-z0-9_.-]", ".", layer.name) + "/"
            yield layer, scope
            if isinstance(layer, keras.Model):
                yield from _layers(layer, scope, seen)


def _keep_name(layer: Any, scope: str) -> None:
    """Left alone, Keras traces the layer `dense` as `dense_1`, which is another layer's name."""
    call = layer.call

    def call_in_scope(*arguments: Any, **named: Any) -> Any:
        with tf.name_scope(scope):  # the final slash makes TensorFlow take it as it is
            result = call(*arguments, **named)
            is_passed_on = tf.is_tensor(result) and any(result is x for x in arguments)
            return tf.identity(result) if is_passed_on else result  # so that a Dropout has an op

    layer.call = call_in_scope


def _output_names(model: Any, results: Any) -> list[str]:
    """A dict's keys, or else the last layers' names, with `_1` for a layer's second result."""
    count = len(keras.tree.flatten(results))
    if isinstance(results, dict) and len(results) == count:
        return [str(path[0]) for path, _ in keras.tree.flatten_with_path(results)]
    names, uses = [], Counter[str]()
    for name in getattr(model, "output_names", None) or [model.layers[-1].name] * count:
        unique = name
        while unique in names:
            uses[name] += 1
            unique = f"{name}_{uses[name]}"
        names.append(unique)
    return names


def _rename_ports(file: Path, inputs: dict[str, str], outputs: dict[str, str]) -> None:
    saved = SavedModel.FromString(file.read_bytes())
    signature = saved.meta_graphs[0].signature_def["serving_default"]
    before = type(signature).FromString(signature.SerializeToString())
    signature.inputs.clear()
    signature.outputs.clear()
    for old, new in inputs.items():
        signature.inputs[new].CopyFrom(before.inputs[old])
    for old, new in outputs.items():
        signature.outputs[new].CopyFrom(before.outputs[old])
    file.write_bytes(saved.SerializeToString())
