"""Keras files, held against Keras itself."""

import json
import random
import tempfile
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from ir.errors import TosaqError
from ir.importers import keras as importer
from ir.importers.keras import hdf5
from ir.importers.keras.configuration import checked
from ir.limits import Limits
from tests.ir.importers.savedmodel.importing import evaluate, imported, refusal

pytestmark = pytest.mark.filterwarnings("ignore")


def saved(model, folder, suffix="keras"):
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if weight.dtype == "float32" and "state" not in weight.path:
            weight.assign(rng.uniform(0.1 if "variance" in weight.path else -1, 1, weight.shape))
    for layer in model._flatten_layers():
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
    path = folder / f"model.{suffix}"
    model.save(path)
    if suffix == "h5":
        return path
    zipfile.ZipFile(path).extractall(folder / "unpacked")
    return folder / "unpacked"


def exported(path, **limits):
    folder = Path(tempfile.mkdtemp(dir=path.parent))
    importer.export(path, folder, Limits(**limits))
    return folder


def refused(path, **limits):
    with pytest.raises(TosaqError) as caught:
        exported(path, **limits)
    return caught.value


def edit(path, change, version=None):
    if path.is_dir():
        configuration = json.loads((path / "config.json").read_text())
        change(configuration["config"]["layers"])
        (path / "config.json").write_text(json.dumps(configuration))
        return path
    with h5py.File(path, "r+") as file:
        configuration = json.loads(file.attrs["model_config"])
        change(configuration["config"]["layers"])
        file.attrs["model_config"] = json.dumps(configuration)
        file.attrs["keras_version"] = version or file.attrs["keras_version"]
    return path


def chain(shape, *body):
    return keras.Sequential([layers.Input(shape, name="x"), *body])


def dense():
    return chain((3,), layers.Dense(4, "relu", name="dense"), layers.Dense(2, name="dense_1"))


def branched():
    image, extra = layers.Input((6, 6, 2), name="Image-In"), layers.Input((4,), name="extra")
    inner = chain((6, 6, 2), layers.Normalization(), layers.SeparableConv2D(4, 3, name="conv"))
    pooled = layers.GlobalAveragePooling2D()(layers.BatchNormalization()(inner(image)))
    shared = layers.Dense(4, keras.activations.gelu, kernel_regularizer="l2", name="Shared")
    joined = layers.Add()([shared(pooled), shared(extra)])
    return keras.Model([image, extra], [layers.Softmax(name="Scores")(joined), joined])


def with_ops():
    x = layers.Input((5, 4), name="x")
    y = layers.MultiHeadAttention(2, 3)(x, x) * 0.5 + x[:, :1, ...]
    y = layers.Bidirectional(layers.GRU(3))(layers.LayerNormalization()(y))
    return keras.Model({"x": x}, {"mean": keras.ops.mean(y, axis=1), "all": y})


def masked():
    embed = layers.Embedding(5, 3, mask_zero=True, name="embed")
    return keras.Sequential(
        [layers.Input((6,), dtype="int32", name="x"), embed, layers.Dropout(0.5), layers.LSTM(2)]
    )


def feed(model):
    rng = np.random.default_rng(1)
    return {x.name: rng.uniform(0, 3, (1, *x.shape[1:])).astype(x.dtype) for x in model.inputs}


@pytest.mark.parametrize(
    ("make", "suffix"),
    [(branched, "keras"), (branched, "h5"), (with_ops, "keras"), (masked, "keras"), (dense, "h5")],
)
def test_a_file_gives_what_keras_gives(make, suffix, tmp_path):
    model = make()
    graph, inputs = imported(exported(saved(model, tmp_path, suffix))), feed(model)
    truth = model(inputs if make is with_ops else keras.tree.flatten(list(inputs.values())))
    if not isinstance(truth, dict):
        names = getattr(model, "output_names", [model.layers[-1].name])
        truth = dict(zip(names, keras.tree.flatten(truth), strict=True))
    found = evaluate(graph, **inputs)
    assert found.keys() == truth.keys()
    for name, values in found.items():
        np.testing.assert_allclose(values, truth[name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("route", ["file", "export"])
def test_a_layers_name_means_its_result(route, tmp_path):
    body = [
        layers.Embedding(5, 4, mask_zero=True, name="embed"),
        layers.Dense(4, "relu", name="dense"),
        layers.TimeDistributed(layers.Dense(3, "tanh"), name="each"),
        layers.Dense(3, name="dense_1"),
        layers.GlobalAveragePooling1D(name="pool"),
    ]
    model = keras.Sequential([layers.Input((3,), dtype="int32", name="x"), *body])
    path, x = saved(model, tmp_path), np.int32([[1, 4, 0]])
    if route == "export":
        model.export(folder := tmp_path / "export", verbose=False)
    else:
        folder = exported(path)
    names = [layer.name for layer in body[:-1]]
    truth = dict(zip(names, keras.Model(model.inputs, [each.output for each in body])([x])))  # noqa: B905
    for name, values in evaluate(imported(folder, outputs=names), x=x).items():
        np.testing.assert_allclose(values, truth[name], atol=1e-5)
    rest = imported(folder, inputs=["each"], outputs=["dense_1"])
    found = evaluate(rest, each=np.asarray(truth["each"]))
    np.testing.assert_allclose(found["dense_1"], truth["dense_1"], atol=1e-5)


def test_the_names_that_keras_counted_are_undone(tmp_path):
    """As earlier releases of Keras 3 export `dense` and `dense_1`."""
    holder = tf.Module()
    holder.weights = [
        tf.Variable(2.0, name="dense/kernel"),
        tf.Variable(3.0, name="dense_1/kernel"),
    ]

    def serve(x):
        for scope, weight in zip(("dense_1", "dense_1_2"), holder.weights, strict=True):
            with tf.name_scope(f"sequential_1/{scope}"):
                x = x * weight
        return x

    spec = tf.TensorSpec((1,), name="x")
    tf.saved_model.save(holder, tmp_path, tf.function(serve).get_concrete_function(spec))
    graph = imported(tmp_path, outputs=["dense", "dense_1", "sequential_1/dense_1"])
    assert [x.item() for x in evaluate(graph, x=np.float32([1])).values()] == [2, 6, 2]


def test_a_layer_with_several_results_is_not_guessed_at(tmp_path):
    model = branched()
    assert "several results" in refusal(exported(saved(model, tmp_path)), outputs=["Shared"]).detail


def test_a_stateful_layer_keeps_its_state(tmp_path):
    model = keras.Sequential([layers.Input(batch_shape=(1, 1, 2)), layers.GRU(3, stateful=True)])
    assert len(imported(exported(saved(model, tmp_path))).states) == 1


def test_keras_2_keeps_its_meaning(tmp_path):
    depthwise = layers.DepthwiseConv1D(1, use_bias=False, activation="hard_sigmoid")
    path = saved(chain((2, 3), depthwise), tmp_path, "h5")
    edit(path, lambda each: each[1]["config"].update(groups=1), version="2.4.0")
    x = np.linspace(-4, 4, 6, dtype="f4").reshape(1, 2, 3)
    (found,) = evaluate(imported(exported(path)), x=x).values()
    truth = np.clip(0.2 * x * depthwise.kernel.numpy().ravel() + 0.5, 0, 1)
    np.testing.assert_allclose(found, truth, atol=1e-6)


class Dense(layers.Layer):
    def call(self, x):
        return x


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_code_is_refused_by_its_layers_name(suffix, tmp_path, monkeypatch):
    own = type("Own", (Dense,), {})
    body = layers.Lambda(lambda x: x * 2, name="doubled"), own(name="mine")
    path = saved(chain((3,), *body, layers.Dense(2, feed_forward, name="odd")), tmp_path, suffix)
    monkeypatch.setattr(keras.saving, "load_model", None)
    error = refused(path)
    assert error.code == "unsupported_ops"
    for words in ("'doubled' is a Lambda", "'mine' is of the custom class 'Own'", "'odd' calls"):
        assert words in error.detail
    assert "model.export(" in error.detail


def feed_forward(x):
    return x


def test_a_custom_layer_is_not_taken_for_its_namesake(tmp_path):
    assert (
        "'mine' is of the custom"
        in refused(saved(chain((3,), Dense(name="mine")), tmp_path)).detail
    )


@pytest.mark.parametrize(
    "named",
    [
        {"module": "json", "class_name": "function", "config": "dumps"},
        {"module": "keras.utils", "class_name": "function", "config": "get_file"},
        {"module": "keras.layers", "class_name": "TFSMLayer", "config": {"filepath": "other"}},
        {"module": "keras.layers", "class_name": "StringLookup", "config": {"vocabulary": "a.txt"}},
        {"module": "keras.layers", "class_name": "TorchModuleWrapper", "config": {}},
        {"module": "keras.src.ops.numpy", "class_name": "KerasTensor", "config": {}},
        {"class_name": "__lambda__", "config": {"value": []}},
        {"class_name": "__typespec__", "config": []},
    ],
    ids=lambda named: named["class_name"],
)
def test_nothing_else_can_be_named_anywhere(named):
    for place in ({"activation": named}, {"a": [{"class_name": "__tuple__", "config": [named]}]}):
        with pytest.raises(TosaqError, match="Only Keras's own layers"):
            checked(json.dumps({"class_name": "Dense", "config": place}), False, False, Limits())


def test_what_only_training_needs_may_be_the_users_own(tmp_path):
    own = {"module": "mine", "class_name": "Own", "config": {}, "registered_name": "Own"}
    changes = dict.fromkeys(["kernel_initializer", "kernel_regularizer", "bias_constraint"], own)
    model = dense()
    path = edit(saved(model, tmp_path), lambda each: each[1]["config"].update(changes))
    found = evaluate(imported(exported(path)), **feed(model))
    np.testing.assert_allclose(found["dense_1"], model(feed(model)["x"]), atol=1e-6)


def test_broken_files_and_limits(tmp_path):
    model = dense()
    path = saved(model, tmp_path)
    for limit in ({"graph_ops": 2}, {"tensor_bytes": 40}, {"unpacked_bytes": 60}, {"nesting": 0}):
        assert refused(path, **limit).code == "limit_exceeded"
    edit(path, lambda each: each[1]["config"].update(units=10**10))
    assert "more weights than it holds" in refused(path).detail
    edit(path, lambda each: each[1]["config"].update(units=4, colour=1))
    assert "at the layer 'dense'" in refused(path).detail
    with h5py.File(path / "model.weights.h5", "r+") as file:
        file["other"] = h5py.ExternalLink("other.h5", "/")
    assert "link to data elsewhere" in refused(path).detail
    whole = saved(model, tmp_path, "h5")
    whole.write_bytes(whole.read_bytes()[:3000])
    assert "HDF5 data cannot be read" in refused(whole).detail


def test_a_file_on_which_hdf5_never_returns_is_refused(tmp_path, monkeypatch):
    path = saved(dense(), tmp_path, "h5")
    content = bytearray(path.read_bytes())
    first_string = content.index(b"GCOL") + 16
    content[first_string : first_string + 16] = bytes(16)  # free space of no length
    path.write_bytes(content)
    monkeypatch.setattr(hdf5, "_LEAST_SECONDS", 2)
    assert "the HDF5 library fails on it" in refused(path).detail


def test_any_configuration_is_passed_on_or_refused():
    clean, rng, codes = (
        json.dumps(keras.saving.serialize_keras_object(with_ops())),
        random.Random(0),
        set(),
    )
    odd = [
        None,
        1,
        "",
        "function",
        "Sequential",
        "keras.src.ops.",
        [],
        [[]],
        {},
        {"class_name": []},
    ]

    def spoil(item):
        return (
            item | {rng.choice([*item, "axis"]): rng.choice(odd)} if rng.random() < 0.03 else item
        )

    for _ in range(300):
        text = json.dumps(json.loads(clean, object_hook=spoil))
        try:
            json.loads(checked(text, rng.random() < 0.5, rng.random() < 0.5, Limits()))
        except TosaqError as error:
            codes.add(error.code)
    assert "unsupported_ops" in codes
