"""Measures how much of the output error each tensor causes, by rounding one at a time."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ir import ops
from ir.evaluator import Known, snap_to_type
from ir.graph import Graph, Op, Value
from ir.types import Array, TensorType
from quant.measure.runner import Runner
from quant.measure.scores import energy
from quant.plan import Plan
from quant.trial import centred, logits_of, results_of

_OPS_A_STAGE = 10
_LEAST_BLOCKS, _MOST_BLOCKS = 32, 256


@dataclass(frozen=True)
class Sensitivity:
    """Error energies as [tensor of the plan, column]: the outputs, then their logits."""

    from_rounding: Array
    from_weights: Array  # of the layers that make the tensor; scaled from their local error
    outputs: int


def measure_sensitivity(graph: Graph, seconds: float) -> Sensitivity:
    """Where tensors are too many for the time, neighbours are rounded together, and share alike."""
    plan = Plan.of(graph)
    model, probe = plan.float_model, _Probe(graph)
    active = [index for index, tensor in enumerate(plan.tensors) if tensor.elements]
    affordable = int(np.clip(8 * seconds / model.cost.seconds, _LEAST_BLOCKS, _MOST_BLOCKS))
    blocks = [
        block.tolist() for block in np.array_split(active, max(min(len(active), affordable), 1))
    ]
    samples = model.bench.fit.first(min(model.cost.samples_in(2 * seconds / len(blocks), 1), 200))

    noise = np.zeros((len(blocks), len(probe.columns)))
    local = np.zeros((3, len(plan.tensors)))
    for done, sample in enumerate(samples):
        exact = probe.runner.evaluator.start(sample)
        local += probe.run_exactly(exact)
        found = model.bench.map("", partial(probe.perturb, exact), blocks, model.cost.is_parallel)
        for index, each in enumerate(found):
            noise[index] += each
            model.bench.progress(
                "diagnose", done * len(blocks) + index + 1, len(samples) * len(blocks)
            )

    rounding, weights, signal = local
    gains = np.zeros((len(plan.tensors), len(probe.columns)))
    for block, each in zip(blocks, noise, strict=True):
        inverse = 1 / signal[block].clip(1e-30)  # like noise beside their own signals counts alike
        gains[block] = np.outer(inverse / max(rounding[block] @ inverse, 1e-60), each)
    return Sensitivity(gains * rounding[:, None], gains * weights[:, None], len(results_of(graph)))


class _Probe:
    def __init__(self, graph: Graph) -> None:
        plan = Plan.of(graph)
        exact = plan.float_model.graph
        values = {value.name: value for value in exact.values()}
        self.runner = Runner(exact, set(values.values()), starts_stage=lambda op: True)
        self.stages = {stage.ops[0]: stage for stage in self.runner.stages}
        self.logits = logits_of(exact)
        self.columns = [*results_of(exact), *self.logits]
        starts = set(list(self.stages)[::_OPS_A_STAGE])  # ops that are not rounded can fuse
        self.long_stages = Runner(exact, self.columns, lambda op: op in starts).stages
        self.types = [tensor.type for tensor in plan.tensors]
        self.members = [[values[name] for name in tensor.names] for tensor in plan.tensors]
        self.places = {v: index for index, each in enumerate(self.members) for v in each}
        self.watched = {values[name] for tensor in plan.tensors for name in tensor.watched}
        self.defined = [
            {v for op in each.ops for v in _defined_by(op)} for each in self.long_stages
        ]
        halves = plan.float_model.mean_inputs if plan.has_corrected_biases else {}
        self.means = {name: each.mean(0) for name, each in halves.items()}
        rounded = (op for op in graph.walk() if op.results and isinstance(op, ops.Weighted))
        self.rounded_weights = {
            values[op.result.name]: op.weights
            for op in rounded
            if op.result.name in plan.float_model.layers
        }

    def run_exactly(self, known: Known) -> Array:
        """Keeps every value. Gives each tensor's local rounding error, weight error and energy."""
        local = np.zeros((3, len(self.types)))

        def hook(value: Value, x: Array) -> Array:
            if value in self.watched:
                place = self.places[value]
                local[0, place] += _power(self.types[place].snap(x) - x)
                local[2, place] += _power(x)
            if value in self.rounded_weights and value in self.places:
                local[1, self.places[value]] += self._weight_noise(value, x, known)
            return snap_to_type(value, x)

        for value in self.runner.graph.body.args:
            hook(value, known[value])
        for stage in self.runner.stages:
            stage.step(known, hook)
        return local

    def _weight_noise(self, value: Value, result: Array, known: Known) -> float:
        """What rounded weights add to a layer's result, less any mean that its bias took."""
        layer = value.op
        assert isinstance(layer, ops.Weighted)
        error = np.asarray(ops.constant(self.rounded_weights[value])) - known[layer.weights]
        varying = known[layer.x] - self.means.get(layer.x.name, 0)
        noise = layer.compute(varying, error, np.zeros(len(error), np.float32))
        low, high = layer.clamp or (-np.inf, np.inf)
        return _power(noise * ((low < result) & (result < high)))

    def perturb(self, exact: Known, block: list[int]) -> list[float]:
        types: dict[Value, TensorType] = {v: self.types[i] for i in block for v in self.members[i]}

        found = {value: exact[value] for value in self.columns}

        def hook(value: Value, x: Array) -> Array:
            x = types[value].snap(x) if value in types else snap_to_type(value, x)
            if value in found:
                found[value] = x.copy()
            return x

        changed = {value for value in self.runner.graph.body.args if value in types}
        known = exact | {value: hook(value, exact[value]) for value in changed}
        for stage, made in zip(self.long_stages, self.defined, strict=True):
            if not made.isdisjoint(types):
                for op in stage.ops:
                    self.stages[op].advance(known, hook)
            elif not changed.isdisjoint(stage.reads):
                stage.advance(known, hook)
            else:
                continue
            changed |= made
        errors = [found[v].astype(np.float64) - exact[v] for v in self.columns]
        first_logits = len(self.columns) - len(self.logits)
        return [energy(x if i < first_logits else centred(x)) for i, x in enumerate(errors)]


def _power(x: Array) -> float:
    total = float(np.vdot(x, x))
    return total if np.isfinite(total) else energy(x)


def _defined_by(op: Op) -> list[Value]:
    inner = [each for region in op.regions for each in region.walk()]
    args = [value for each in (op, *inner) for region in each.regions for value in region.args]
    return [*args, *(value for each in (op, *inner) for value in each.results)]
