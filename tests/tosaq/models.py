"""Small .tflite models with known weak spots, and a judge that owes nothing to our evaluator."""

import numpy as np

import tosaq
from tests.lowering.consumers import run_reference
from tests.tflite_files import LiteFile, options, run_on_litert
from tosaq.runtime.artifact import Artifact

IMAGE = (1, 10, 10, 3)


def images(count, seed=0):
    """Smooth and positive, as photographs are."""
    rng = np.random.default_rng(seed)
    return (rng.random((count, 1, 1, 3)) + 0.5 * rng.random((count, *IMAGE[1:]))).astype("float32")


def uneven_cnn(path, classes=0):
    """Its first two layers' channels differ a hundredfold in range. `classes` adds a classifier."""
    rng, file = np.random.default_rng(0), LiteFile()
    gains = np.geomspace(0.01, 1, 8)

    def layer(kind, table, x, weights, name, relu=True, **more):
        count = weights.shape[-1 if kind.startswith("DEPTH") else 0]
        how = options(table, strideW=1, strideH=1, fusedActivationFunction=int(relu), **more)
        bias, shape = np.zeros(count, "float32"), (*IMAGE[:3], count)
        return file.op(
            kind, x, weights.astype("float32"), bias, options=how, name=name, shape=shape
        )

    first = (rng.normal(0.05, 0.3, (3, 3, 3, 8)) * gains).T
    x = layer("CONV_2D", "Conv2D", file.input("image", IMAGE), first, "net/stem/Conv2D")
    taps = rng.normal(0.1, 0.3, (1, 3, 3, 8))
    x = layer(
        "DEPTHWISE_CONV_2D", "DepthwiseConv2D", x, taps, "net/dw/depthwise", depthMultiplier=1
    )
    x = layer("CONV_2D", "Conv2D", x, rng.normal(0, 0.3, (8, 1, 1, 8)) / gains, "net/mix/Conv2D")
    if not classes:
        return file.save(
            path, layer("CONV_2D", "Conv2D", x, rng.normal(0, 0.3, (4, 3, 3, 8)), "y", False)
        )
    x = file.op("MEAN", x, [1, 2], options=options("Reducer"), name="net/pool/Mean", shape=(1, 8))
    pooled = np.stack(
        [r["net/pool/Mean"][0] for r in run_on_litert(file.save(path, x), rows(images(50)))]
    )
    head = (rng.normal(0, 1, (classes, 8)) / (pooled.std(0) + 0.1)).astype("float32")
    how = options("FullyConnected")
    x = file.op(
        "FULLY_CONNECTED",
        x,
        head,
        -head @ pooled.mean(0),
        options=how,
        name="net/head/MatMul",
        shape=(1, classes),
    )
    return file.save(
        path,
        file.op("SOFTMAX", x, options=options("Softmax", beta=1), name="y", shape=(1, classes)),
    )


def rows(samples):
    return [{"image": sample[None]} for sample in samples]


def decibels(truth, found):
    truth, found = (np.stack([row["y"] for row in each]).astype(float) for each in (truth, found))
    return 10 * np.log10((truth**2).sum() / max(((truth - found) ** 2).sum(), 1e-30))


def on_reference_model(result, samples, streaming=False):
    """`samples` are images, or mappings by input name."""
    ports, content = result.report, result.artifacts["model.tosa"]
    artifact, found = Artifact(content, ports), []
    state = artifact.initial_state
    for sample in rows(samples) if isinstance(samples, np.ndarray) else samples:
        stored = artifact.encode({k: np.asarray(x)[None] for k, x in sample.items()}, state)
        outputs = run_reference(content, [x[0, ...] for x in stored])
        state = artifact.state_after([x[None] for x in outputs]) if streaming else state
        found.append(
            {k: t.decode(x) for (k, t), x in zip(artifact.outputs.items(), outputs, strict=True)}
        )
    return found


def dense(file, x, weights, bias=None, **result):
    weights, how = np.asarray(weights, "float32"), options("FullyConnected")
    shape = (*x.record.shape[:-1], len(weights))
    return file.op("FULLY_CONNECTED", x, weights, bias, options=how, shape=shape, **result)


def leaky_integrator(path):
    """Its state is an input and an output of its own, and small errors in it add up."""
    rng, file = np.random.default_rng(0), LiteFile()
    x, state = file.input("x", (1, 4)), file.input("state", (1, 6))
    kept = file.op("MUL", state, [0.98], shape=(1, 6))
    after = file.op(
        "ADD", kept, dense(file, x, rng.normal(0, 0.05, (6, 4))), name="next", shape=(1, 6)
    )
    return file.save(path, dense(file, after, rng.normal(size=(3, 6)), name="y"), after)


STATE = {"input": "state", "output": "next"}


def in_closed_loop(path, steps):
    state, found = np.zeros((1, 6), "float32"), []
    for x in steps:
        found += run_on_litert(path, [{"x": x[None], "state": state}])
        state = found[-1]["next"]
    return found


def judged(path, result, count=24):
    """SQNR of model.tosa against LiteRT, on samples that the job never saw."""
    unseen = images(count, seed=99)
    return decibels(run_on_litert(path, rows(unseen)), on_reference_model(result, unseen))


def convert(path, samples=None, on_event=None, **chosen):
    given = images(48) if samples is None else samples
    return tosaq.quantize(path, given, {"scheme": "int8", "verify_samples": 4} | chosen, on_event)


def warned(result):
    return {warning["code"]: warning for warning in result.report["warnings"]}
