"""Estimates how much of the outputs' error each tensor and each layer's weights cause.

The outputs are projected on random signs, and that number is differentiated. The mean square of a
gradient times an error is then the error's energy at the outputs (Hutchinson's estimator). Each
output and part is divided by its own energy first, so all figures are shares of the signal.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ir import ops
from ir.garbage import free_dead_graphs
from ir.graph import Graph, Value
from ir.types import Array
from quant.float_model import float_layers, logits_of, results_of
from quant.measure.derivatives import before_clamp
from quant.measure.gradients import Differentiator, Step, Tape, operands_of
from quant.measure.memory import for_recording
from quant.measure.observer import observe
from quant.measure.parts import parts_of
from quant.measure.samples import Subset
from quant.measure.scores import Column, columns_of, energy, softened, unlike_parts
from quant.measure.workers import Workers

Measure = Callable[[Step, Array], Iterator[tuple[str, Array]]]
"""Given a step and its gradient, yields arrays by key. They are averaged over the samples."""


@dataclass(frozen=True)
class Survey:
    """What plain runs must show before the first backward one."""

    # By output: each element's weight, and that of the softened logits before a softmax.
    scales: Mapping[str, tuple[Array, float]]
    shares: Mapping[str, Sequence[Array]]  # by each output that is a softmax: its values
    input_means: Mapping[str, Array]  # by each value that a layer reads: its channels' means


@dataclass(frozen=True, eq=False)
class Projection:
    """Runs a float graph forward and backward on samples."""

    graph: Graph
    samples: Subset
    workers: Workers
    is_parallel: bool
    known: Survey | None = None  # from a graph with the same outputs, which spares those runs

    def mean_of(self, measure: Measure, stage: str, count: int | None = None) -> dict[str, Array]:
        """Over all the samples, or the first `count`."""
        differentiator, rows = Differentiator(self.graph), self.samples.rows[:count]
        scales, workers = self.survey.scales, for_recording(self.workers, self.graph)
        free_dead_graphs(self.graph)

        def run(row: int) -> list[tuple[str, Array]]:
            tape, found = differentiator.record(self.samples.read(row)), list[tuple[str, Array]]()
            seeds = self._seeds(tape, scales, np.random.default_rng(row))
            differentiator.run_backward(tape, seeds, lambda *seen: found.extend(measure(*seen)))
            return found

        sums: dict[str, Array] = defaultdict(lambda: np.zeros(()))
        for found in workers.map(stage, run, rows, self.is_parallel):
            for key, each in found:
                sums[key] = sums[key] + np.where(np.isfinite(each), each, 0)
        return {key: total / len(rows) for key, total in sums.items()}

    @cached_property
    def _ends(self) -> dict[str, Value]:
        """By output, the real value that decides it: for a class id, the scores before it."""
        ends = {}
        for name, value in results_of(self.graph).items():
            while not value.type.is_real and value.op and value.op.operands:
                value = value.op.operands[0]
            if value.type.is_real:
                ends[name] = value
        return ends

    @cached_property
    def survey(self) -> Survey:
        if self.known:
            return self.known
        ends, logits = self._ends, logits_of(self.graph)
        is_own = {name: value is ends.get(name) for name, value in results_of(self.graph).items()}
        columns = columns_of(ends, (part for part in parts_of(self.graph) if is_own[part.output]))
        read = {layer.x.name for layer in float_layers(self.graph).values()}
        last = {value.name for value in ends.values()}

        def summarize(name: str, x: Array) -> tuple[Array | None, Array | None]:
            return x.copy() if name in last else None, channel_means(x) if name in read else None

        means, shares, totals = defaultdict(list), defaultdict(list), []
        for found in observe(
            self.graph, read | last, summarize, self.samples, self.workers, "", self.is_parallel
        ):
            whole = {name: x for name, (x, _) in found if x is not None}
            outputs = {k: whole.get(v.name, np.zeros(v.shape, np.float32)) for k, v in ends.items()}
            slopes = [_slopes(outputs[k].reshape(v.shape)) for k, v in logits.items()]
            totals.append(np.hstack([[energy(column.of(outputs)) for column in columns], *slopes]))
            for name in logits:
                shares[name].append(outputs[name])
            for name, (_, mean) in found:
                if mean is not None:
                    means[name].append(mean)
        input_means = {name: np.mean(each, 0) for name, each in means.items()}
        return Survey(self._scales(columns, np.mean(totals, 0)), dict(shares), input_means)

    def _scales(self, columns: Sequence[Column], totals: Array) -> dict[str, tuple[Array, float]]:
        """`totals` holds each column's energy, and then each softmax's two slopes."""
        ends, logits = self._ends, logits_of(self.graph)
        energies, slopes = totals[: len(columns)], totals[len(columns) :].reshape(-1, 2)
        weights = {name: np.zeros(value.shape, np.float32) for name, value in ends.items()}
        for column, total, counts in zip(
            columns, energies, unlike_parts(columns, energies), strict=True
        ):
            if counts and total > 0:
                column.of(weights)[...] += min(1 / total, 1e30)
        ratios = {
            k: real / max(soft, 1e-30) for k, (real, soft) in zip(logits, slopes, strict=True)
        }
        return {k: (np.sqrt(each), math.sqrt(ratios.get(k, 0))) for k, each in weights.items()}

    def _seeds(
        self, tape: Tape, scales: Mapping[str, tuple[Array, float]], rng: np.random.Generator
    ) -> dict[Value, Array]:
        """A softmax is seeded at its logits, as if softened, and as strongly as it really is."""
        logits, seeds = logits_of(self.graph), dict[Value, Array]()
        found = {step.value: step for step in tape}
        for name, value in self._ends.items():
            weights, ratio = scales[name]
            seed = np.copysign(weights, rng.integers(-128, 128, value.shape, np.int8))
            if name in logits and logits[name] in found:
                value = logits[name]
                roots = softened(found[value].result)
                seed = seed.reshape(value.shape) * roots * np.float32(ratio)
                seed -= roots**2 * seed.sum(-1, keepdims=True)
            seeds[value] = seeds.get(value, 0) + seed
        return seeds

    def softmax_outputs(self) -> Iterator[tuple[Value, Array, Sequence[Array]]]:
        """No gradient reaches those. Each comes with its elements' weights, and its values."""
        for name, shares in self.survey.shares.items():
            yield self._ends[name], self.survey.scales[name][0], shares


def _slopes(shares: Array) -> Sequence[float]:
    """What unit noise on the logits gives: at the softmax, and at the softened one."""
    squares = (shares**2).sum(-1, keepdims=True)
    real = (shares**2 * (1 - 2 * shares + squares)).sum()
    soft = np.sqrt(shares) / np.sqrt(shares).sum(-1, keepdims=True)
    return float(real), float((soft * (1 - soft)).sum())


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1] if x.ndim else 1)


def channel_sums(x: Array) -> Array:
    """By BLAS, which is several times quicker than NumPy's sum over short rows."""
    rows = _rows(x)
    return np.asarray(np.ones(len(rows), rows.dtype) @ rows)


def channel_means(x: Array) -> Array:
    return channel_sums(x) / len(_rows(x))


def weight_gradient(step: Step, gradient: Array, mean_input: Array | float) -> Array:
    """Of a layer's middle tap, as [group, filter, channel of the group]. The other taps are alike.

    The input's mean is left out, as bias correction makes good what it adds.
    """
    layer = step.value.op
    assert isinstance(layer, ops.Weighted)
    x, weights = operands_of(step)[0] - mean_input, layer.weights.shape
    gradient, groups = before_clamp(layer, gradient, step.result), 1
    if isinstance(layer, ops.Conv):
        middle, groups = [k // 2 for k in weights[1:-1]], layer.groups
        x = layer.windows(x, weights[1:-1])[..., *middle, :]
    elif isinstance(layer, ops.TransposeConv):
        down, across = layer.stride
        gradient = gradient[:, ::down, ::across][:, : x.shape[1], : x.shape[2]]
        x = x[:, : gradient.shape[1], : gradient.shape[2]]
    x, gradient = (
        x.reshape(-1, groups, weights[-1]),
        gradient.reshape(-1, groups, weights[0] // groups),
    )
    if weights[-1] == 1:
        return np.asarray(np.einsum("rgf,rg->gf", gradient, x[..., 0])[..., None])
    return np.asarray(gradient.transpose(1, 2, 0) @ x.transpose(1, 0, 2))


@dataclass(frozen=True)
class Importance:
    """The output error, as a share of the signal, that noise of variance 1 gives."""

    of_channels: Mapping[str, Array]  # by value; exact zeros are left out, as no grid moves them
    of_filters: Mapping[str, Array]  # by layer: on all the weights of each output channel
    of_inputs: Mapping[str, Array]  # by layer: on all the weights that read each input channel
    # By layer: how far the values that matter lie from its mean, in standard deviations.
    atypical: Mapping[str, float]


def measure_importance(projection: Projection, layers: Mapping[str, ops.Weighted]) -> Importance:
    means = projection.survey.input_means

    def measure(step: Step, gradient: Array) -> Iterator[tuple[str, Array]]:
        name = step.value.name
        z = step.result
        weight = gradient * gradient * (z != 0)
        yield f"c{name}", channel_sums(weight)
        if name in layers:
            squares = weight_gradient(step, gradient, means.get(layers[name].x.name, 0)) ** 2
            taps = math.prod(layers[name].weights.shape[1:-1])
            yield f"f{name}", squares.sum(2).ravel() * taps
            yield f"i{name}", squares.sum(1).ravel() * taps
            if not layers[name].clamp:  # a clamp hides where the other values lie
                sums = [channel_sums(x) for x in (z, z * z, weight * z)]
                yield f"m{name}", np.array([np.full(z.shape[-1], z.size / z.shape[-1]), *sums])

    found = projection.mean_of(measure, "measure")
    channels, filters, inputs, moments = (
        {key[1:]: x for key, x in found.items() if key[0] == kind} for kind in "cfim"
    )
    atypical = {name: _atypical(channels[name], *each) for name, each in moments.items()}
    return Importance(channels, filters, inputs, atypical)


def _atypical(weight: Array, count: Array, first: Array, second: Array, weighted: Array) -> float:
    mean = first / count
    deviation = np.sqrt((second / count - mean**2).clip(1e-30))
    return float((np.abs(weighted - mean * weight) / deviation).sum() / max(weight.sum(), 1e-60))
