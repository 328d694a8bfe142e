"""Checks a Keras model's configuration, so that only Keras's own layers and plain values reach it.

Keras imports and calls what a configuration names, and its `safe_mode` has had holes. So classes
are allowed by a list, and each one's module is written anew.
"""

import inspect
import json
from functools import cache
from typing import Any

import keras

from ir.errors import TosaqError
from ir.importers.keras import keras2
from ir.limits import Limits

Json = Any

EXPORT_IT = "In the program that made it, call model.export('saved_model'), and send that folder."

_LAYER_FAMILIES = (
    *("activations", "attention", "convolutional", "core", "merging", "normalization"),
    *("pooling", "regularization", "reshaping", "rnn", "preprocessing.image_preprocessing"),
    # The other preprocessing layers hold text, and can be told to read a file.
    *("preprocessing.category_encoding", "preprocessing.discretization"),
    *("preprocessing.mel_spectrogram", "preprocessing.normalization", "preprocessing.pipeline"),
    *("preprocessing.rescaling", "preprocessing.stft_spectrogram"),
)
_OP_FAMILIES = ("core", "image", "linalg", "math", "nn", "numpy")
_MODELS = {"Functional": "keras.src.models.functional", "Model": "keras", "Sequential": "keras"}
_POLICIES = ("DTypePolicy", "FloatDTypePolicy", "Policy")
_PLAIN_VALUES = (
    *("__ellipsis__", "__keras_tensor__", "__numpy__", "__slice__", "__tensor__", "__tuple__"),
    "TensorShape",
)
_KERAS2_OPS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_CONNECTIONS = ("name", "inbound_nodes", "build_config", "shared_object_id")
"""What is kept of an object beside its arguments. Its loss and optimizer are not."""
_JSON_LEVELS_A_MODEL = 8


def damaged(problem: str) -> TosaqError:
    return TosaqError("invalid_model", f"The Keras file is damaged: {problem}. Save it again.")


def checked(text: str | bytes, is_h5: bool, is_keras2: bool, limits: Limits) -> str:
    """The configuration as Keras may see it. Refuses every layer that would run the file's code."""
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        raise damaged("its configuration is no JSON") from None
    if not isinstance(given, dict) or not {"class_name", "config"} <= given.keys():
        raise damaged("its configuration describes no model")
    checker = _Checker(is_h5, is_keras2, limits)
    configuration = checker.value(given, "", 0)
    if faults := list(dict.fromkeys(checker.faults)):
        more = f"; and {len(faults) - 10} more" if len(faults) > 10 else ""
        detail = f"Only Keras's own layers are read from a Keras file: {'; '.join(faults[:10])}"
        raise TosaqError("unsupported_ops", f"{detail}{more}. {EXPORT_IT}")
    if _calls(configuration) > limits.graph_ops:
        detail = f"The model has more than the limit of {limits.graph_ops} layers."
        raise TosaqError("limit_exceeded", f"{detail} Convert it in smaller parts.")
    return json.dumps(configuration)


class _Checker:
    def __init__(self, is_h5: bool, is_keras2: bool, limits: Limits) -> None:
        self._is_h5, self._is_keras2, self._limits = is_h5, is_keras2, limits
        self.faults: list[str] = []

    def value(self, given: Json, layer: str, depth: int, key: str = "") -> Json:
        """`key` is the argument that holds it, of that layer."""
        if depth > _JSON_LEVELS_A_MODEL * self._limits.nesting:
            detail = f"The model nests layers deeper than the limit of {self._limits.nesting}."
            raise TosaqError("limit_exceeded", detail)
        if isinstance(given, list):
            return [self.value(item, layer, depth + 1, key) for item in given]
        if not isinstance(given, dict):
            return given
        if "class_name" in given and given["class_name"] not in _PLAIN_VALUES:
            return self._object(given, layer, depth, key)
        if "class_name" in given:
            given = {k: given[k] for k in ("class_name", "config", "items") if k in given}
        return {k: self._argument(k, item, layer, depth + 1) for k, item in given.items()}

    def _argument(self, key: str, given: Json, layer: str, depth: int) -> Json:
        is_object = isinstance(given, dict) and given.get("class_name") != "__keras_tensor__"
        # Only training needs these, so the user's own do no harm once they are gone.
        if key.endswith(("_regularizer", "_constraint")) and is_object:
            return None
        if key.endswith("_initializer") and given is not None:
            return "zeros"
        if key.endswith("activation") and isinstance(given, str):
            return self._activation(given, layer)
        return self.value(given, layer, depth, key)

    def _activation(self, name: str, layer: str) -> Json:
        name = keras2.activation(name) if self._is_keras2 else name
        if name not in _activations():
            self._refuse(layer, f"calls the custom function {name[:80]!r}")
        if name == keras2.HARD_SIGMOID and not self._is_h5:  # a bare name must be Keras's own
            return {"class_name": "function", "config": name, "registered_name": name}
        return name

    def _object(self, given: dict[str, Json], parent: str, depth: int, key: str) -> Json:
        kind, arguments = str(given["class_name"])[:80], given.get("config")
        name = arguments.get("name") if isinstance(arguments, dict) else None
        layer = name[:200] if isinstance(name, str) else parent
        module = str(given.get("module", "keras"))
        is_from_keras = module.partition(".")[0] in ("keras", "tf_keras")
        if kind == "function":
            # Where TensorFlow has a function of an activation's name, it is the same one.
            is_named = is_from_keras or module.partition(".")[0] in ("builtins", "tensorflow")
            return self._activation(f"{arguments}" if is_named else f"{module}.{arguments}", parent)
        if kind in _POLICIES and isinstance(name, str):
            return name
        own_module = _module_of(kind, module) if is_from_keras else None
        if own_module is None:
            self._refuse(parent if "Policy" in kind else layer, _objection(kind))
            return None
        if kind == "Sequential" and isinstance(arguments, list):  # before Keras 2.2.3
            arguments = {"name": "sequential", "layers": arguments}
        if isinstance(arguments, dict):
            arguments = self._restated(kind, arguments, layer)
        kept = {k: given[k] for k in _CONNECTIONS if k in given} | {"config": arguments}
        made = {"class_name": kind} | self.value(kept, layer, depth)
        # Keras tells by the lack of a module that a model's layer is to be read in the old way.
        is_old = self._is_h5 and (depth == 0 or key == "layers")
        return made if is_old else made | {"module": own_module, "registered_name": None}

    def _restated(self, kind: str, arguments: dict[str, Json], layer: str) -> dict[str, Json]:
        axis = arguments.get("axis")
        axes = axis.get("items") if isinstance(axis, dict) else axis
        if isinstance(axes, list) and len(axes) == 1 and (self._is_h5 or self._is_keras2):
            arguments = arguments | {"axis": axes[0]}
        elif isinstance(axes, list) and self._is_h5:  # Keras would silently take the last axis
            self._refuse(layer, f"has the axes {axes}, which Keras does not read from an .h5")
        return keras2.arguments(kind, arguments, self._is_h5) if self._is_keras2 else arguments

    def _refuse(self, layer: str, why: str) -> None:
        self.faults.append(f"{layer!r} {why}")


def _objection(kind: str) -> str:
    if kind in ("Lambda", "__lambda__"):
        return "is a Lambda, which is Python code"
    if kind in _KERAS2_OPS:
        return f"is a {kind}, which only Keras 2 reads"
    if "Policy" in kind:
        return f"is already quantized by Keras ({kind}), and only float layers are read"
    if hasattr(keras.layers, kind) and _module_of(kind, "keras") is None:
        return f"is a {kind}, which holds text or code"
    return f"is of the custom class {kind!r}"


def _module_of(kind: str, claimed: str) -> str | None:
    """Where Keras keeps a class that is allowed. An op and a layer may share a name."""
    if claimed.startswith("keras.src.ops."):
        family = claimed.removeprefix("keras.src.ops.")
        found = (
            getattr(getattr(keras.src.ops, family), kind, None) if family in _OP_FAMILIES else None
        )
        is_op = inspect.isclass(found) and issubclass(found, keras.Operation)
        return claimed if is_op and found.__module__ == claimed else None
    return _MODELS.get(kind) or ("keras.layers" if kind in _layers() else None)


@cache
def _layers() -> frozenset[str]:
    families = tuple(f"keras.src.layers.{family}" for family in _LAYER_FAMILIES)
    classes = inspect.getmembers(keras.layers, inspect.isclass)
    names = {name for name, each in classes if each.__module__.startswith(families)}
    return frozenset(names - {"Lambda"})


@cache
def _activations() -> frozenset[str]:
    names = {keras2.HARD_SIGMOID, *dict(inspect.getmembers(keras.activations, inspect.isfunction))}
    return frozenset(names - {"get", "serialize", "deserialize"})


def _calls(given: Json) -> int:
    """How often layers run in all: a model that is used twice runs each of its own twice."""
    if isinstance(given, list):
        return sum(map(_calls, given))
    if not isinstance(given, dict):
        return 0
    if "class_name" not in given or given["class_name"] in _PLAIN_VALUES:
        return _calls(list(given.values()))
    uses = given.get("inbound_nodes")
    return max(len(uses) if isinstance(uses, list) else 1, 1) * (1 + _calls(given.get("config")))
