"""Makes small SavedModels, runs them on TensorFlow, and compares tosaq's artifacts with that."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

import tosaq
from tosaq.runtime.artifact import Artifact

v1 = tf.compat.v1


@dataclass(frozen=True)
class Input:
    shape: tuple
    dtype: str
    draw: Callable

    def samples(self, rng, count):
        return np.asarray(self.draw(rng, (count, *(n or 1 for n in self.shape)))).astype(self.dtype)


def reals(*shape, low=-1.0, high=1.0, dtype="float32"):
    return Input(shape, dtype, lambda rng, size: rng.uniform(low, high, size))


def among(values, *shape, dtype="float32"):
    """For functions with steps: values far enough from those that rounding crosses none."""
    return Input(shape, dtype, lambda rng, size: rng.choice(values, size))


def integers(*shape, low=0, high, dtype="int32"):
    return Input(shape, dtype, lambda rng, size: rng.integers(low, high, size))


def flags(*shape):
    return integers(*shape, high=2, dtype="bool")


def weights(rng, *shape):
    return (rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1]))).astype("float32")


def draw(inputs, count, seed=0):
    rng = np.random.default_rng(seed)
    return {name: each.samples(rng, count) for name, each in inputs.items()}


def rows(samples):
    return [dict(zip(samples, row, strict=True)) for row in zip(*samples.values(), strict=True)]


def _named(outputs):
    if isinstance(outputs, dict):
        return outputs
    flat = enumerate(tf.nest.flatten(outputs))
    return {f"y{index}_{tensor.op.type}": tensor for index, tensor in flat}


@contextmanager
def dataflow_control():
    """Makes tf.cond and tf.while_loop build Switch and Merge, as TF1 did."""
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def save_graph(path, forward, inputs, tags=("serve",)):
    """As TF1 saves. `forward` gives a dict of outputs, or any nest of them."""
    with v1.Session(graph=tf.Graph()) as session:
        fed = {name: v1.placeholder(x.dtype, x.shape, name) for name, x in inputs.items()}
        signature = v1.saved_model.predict_signature_def(fed, _named(forward(**fed)))
        if v1.global_variables():
            session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(
            session, tags, {"serving_default": signature}, strip_default_attrs=True
        )
        builder.save()
    return path


def save_function(path, forward, inputs, keep=()):
    """As TF2 saves. `keep` holds the variables or layers that `forward` uses."""
    module = tf.Module()
    module.keep = keep
    specs = {name: tf.TensorSpec(x.shape, x.dtype, name) for name, x in inputs.items()}
    function = tf.function(lambda **fed: _named(forward(**fed)), autograph=False)
    tf.saved_model.save(module, str(path), function.get_concrete_function(**specs))
    return path


def run_tensorflow(path, samples):
    """One session for all samples, so that written variables carry over."""
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with v1.Session(graph=tf.Graph(), config=config) as session:
        signature = v1.saved_model.load(session, ["serve"], str(path)).signature_def[
            "serving_default"
        ]
        fetches = {name: info.name for name, info in signature.outputs.items()}
        feeds = [{signature.inputs[k].name: x for k, x in row.items()} for row in rows(samples)]
        return stacked([session.run(fetches, feed) for feed in feeds])


def stacked(results):
    return {name: np.stack([row[name] for row in results]) for name in results[0]}


def sqnr_db(truth, got):
    assert got.shape == truth.shape
    truth = truth.astype(np.float64)
    signal, noise = max(np.sum(truth**2), 1e-30), np.sum((truth - got) ** 2)
    return float(10 * np.log10(signal / max(noise, signal * 1e-14)))


def run_artifact(result, samples):
    artifact = Artifact.of_job(result.report, result.artifacts.get)
    return stacked(artifact.run(rows(samples), streaming=True))


def scores(path, calibration, judged, truth, options):
    """Decibels by output."""
    calibration = None if options.get("scheme") == "float32" else calibration
    got = run_artifact(tosaq.quantize(path, calibration, options), judged)
    return {name: sqnr_db(values, got[name]) for name, values in truth.items()}
