"""One seed's model as a file, with its options, its samples and what TensorFlow makes of them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tensorflow.lite.python.convert_phase import ConverterError

from ir.importers.savedmodel.reference_graph import keep_from_onednn
from tests.generated.graphs import build
from tests.generated.network import ROUNDED, WEIGHTS, Network
from tests.tensorflow_models import draw, rows, save_function, sqnr_db, stacked, v1

_CALIBRATION, _UNSEEN = 40, 32
_TARGETS = (
    *[{"target": "tosa"}] * 4,
    *[{"target": "tflite"}] * 2,
    {"target": "ethos-u55"},
    {"target": "ethos-u85"},
    {"target": "ethos-u55", "cpu_fallback": True},
)
# The others cost a second more than a graph as TF1 saves it.
_FORMS = (*["graph"] * 16, "function", "tflite", "tflite", "int8_tflite")


@dataclass(frozen=True)
class Case:
    """`plain` is what the graph gives when each layer is rounded by min/max, without tosaq."""

    net: Network
    form: str
    path: Path
    options: dict
    calibration: dict
    unseen: dict
    truth: dict
    plain: dict

    def __str__(self):
        chosen = [each if isinstance(each, str) else k for k, each in self.options.items()]
        return " ".join([self.form, *chosen, "|", *self.net.blocks])


def make_case(seed, folder):
    with tf.Graph().as_default() as graph:
        fed = {}

        def placeholder(name, x):
            with graph.name_scope(None):
                return fed.setdefault(name, v1.placeholder(x.dtype, x.shape, name))

        net = build(seed, placeholder)
        outputs = {name: tf.identity(x, name) for name, x in net.outputs.items()}
    rng = np.random.default_rng([seed, 1])
    form, options = str(rng.choice(_FORMS)), _options(rng, net)
    calibration, unseen = draw(net.inputs, _CALIBRATION, seed), draw(net.inputs, _UNSEEN, seed + 1)
    nodes, path = graph.as_graph_def(), folder / "model"
    if form == "int8_tflite" and (nodes.library.function or options["scheme"] != "int8"):
        form = "graph"  # the converter's calibration is not to be trusted with control flow
    taps = [node.name for node in nodes.node if _is(node, ROUNDED)]
    if form == "graph":
        with v1.Session(graph=graph) as session:
            saver = v1.saved_model.Builder(str(path))
            signature = {"serving_default": v1.saved_model.predict_signature_def(fed, outputs)}
            saver.add_meta_graph_and_variables(session, ["serve"], signature)
            saver.save()
    with _session(nodes) as session:
        truth, seen = _run(session, outputs, unseen), _run(session, taps, calibration)
    with _session(_rounded(nodes, seen, 16 if options["scheme"] == "int16x8" else 8)) as session:
        plain = _run(session, outputs, unseen)
    if form != "graph":
        save_function(path, lambda **given: build(seed, lambda k, _: given[k]).outputs, net.inputs)
    case = Case(net, form, path, options, calibration, unseen, truth, plain)
    return _through_the_converter(case) if form.endswith("tflite") else case


def _options(rng, net):
    options = dict(rng.choice(_TARGETS))
    schemes = ["int8", "int8", "int16x8", *["float32"] * (options["target"] == "tosa")]
    options["scheme"] = str(rng.choice(schemes))
    options["effort"] = str(rng.choice(["fast", "balanced", "best"], p=[0.4, 0.45, 0.15]))
    if rng.random() < 0.8:  # the diagnosis changes no artifact, and takes a quarter of the time
        options["passes"] = {"diagnose": "disabled"}
    extras = [{}, {}, {}, {"check_passes": True}, {"rounding": "double"}]
    if options["scheme"] == "int8" and not (options["target"] == "ethos-u55" and net.needs):
        endings = "".join(rng.choice(list("123Ddelmntux"), 4))  # in0 and some layers, by chance
        extras += [{"rules": [{"match": f"*[0{endings}]", "precision": "int16"}]}] * 2
    return options | rng.choice(extras)


def _through_the_converter(case):
    """TFLiteConverter has faults of its own. Where it shows one, the SavedModel has to do."""
    converter = tf.lite.TFLiteConverter.from_saved_model(str(case.path))
    is_quantized = case.form == "int8_tflite"
    if is_quantized:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: rows(case.calibration)
    try:
        content = converter.convert()
        run = Interpreter(model_content=content).get_signature_runner()
        got = stacked([run(**row) for row in rows(case.unseen)])
    except (ConverterError, RuntimeError, ValueError):
        return replace(case, form="function")
    if min(sqnr_db(x, got[name]) for name, x in case.truth.items()) < (10 if is_quantized else 90):
        return replace(case, form="function")
    (path := case.path.with_suffix(".tflite")).write_bytes(content)
    return replace(case, path=path, plain=got if is_quantized else case.plain)


def _session(nodes):
    for node in nodes.node:
        keep_from_onednn(node)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(nodes, name="")
    config = v1.ConfigProto(inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(graph=graph, config=config)


def _run(session, names, samples):
    run = session.make_callable([f"{k}:0" for k in names], [f"{k}:0" for k in samples])
    return stacked([dict(zip(names, run(*row.values()), strict=True)) for row in rows(samples)])


def _is(node, kind):
    return node.name.rpartition("/")[2].partition("_")[0] == kind


def _rounded(nodes, seen, bits):
    """Changes the graph into the textbook's quantization of it, which owes nothing to tosaq."""
    for node in nodes.node:
        if _is(node, WEIGHTS):
            weights = tf.make_ndarray(node.attr["value"].tensor)
            step = np.abs(weights).max(tuple(range(weights.ndim - 1))) / 127 + 1e-30
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(np.rint(weights / step) * step))
        elif node.name in seen:
            node.op = "FakeQuantWithMinMaxArgs"
            node.ClearField("attr")
            node.attr["min"].f = min(seen[node.name].min(), 0)
            node.attr["max"].f = max(seen[node.name].max(), 1e-9)
            node.attr["num_bits"].i = bits
    return nodes
