"""Takes a float graph through `quant` and `lowering`, and runs it on another's runtime."""

import numpy as np

from ir.evaluator import Evaluator
from ir.verifier import verify
from lowering.targets import TARGETS
from lowering.targets.tflite import TFLITE
from lowering.tflite import LiteFile, write_tflite
from lowering.tosa.cleanup import clean_up
from lowering.tosa.flatbuffer import write_flatbuffer
from lowering.tosa.legalize import legalize
from quant.effort import recipe_for
from quant.float_model import FloatModel
from quant.measure.samples import Subset, initial_states, streamed_states, with_states
from quant.measure.statistics import Statistics
from quant.methods.method import Demands
from quant.methods.min_max import min_max
from quant.plan.materialize import materialize, store_constants
from quant.plan.plan import Plan, Policy
from quant.prepare.lift import lift
from quant.prepare.prepare_lifting import prepare_lifting
from quant.prepare.wide_inputs import widen_inputs
from quant.prepare.wide_outputs import widen_outputs
from tests.lowering import consumers


def follow(methods, statistics, plan):
    for method in methods:
        plan = method.apply(statistics, plan)
    return plan


def as_fed(graph, rows):
    return np.asarray(rows, graph.body.args[0].type.real.dtype)


def subset(graph, rows):
    samples = [[x] for x in as_fed(graph, rows)]
    return Subset.shuffled(samples, streamed_states(graph, samples))


def column_decibels(truth, got):
    """Of the worst column, against its own spread."""
    truth, got = (x.reshape(-1, x.shape[-1]).astype(float) for x in (truth, got))
    return (10 * np.log10(truth.var(0) / ((truth - got) ** 2).mean(0).clip(1e-30))).min()


class Shipped:
    """The graph has one input and one output, and after them any states."""

    def __init__(self, graph, rows, widen=(), target="tosa", without=(), **policy):
        self.source, self.target = graph, TARGETS.get(target, TFLITE)
        graph, fit = graph.clone(), subset(graph, rows).without(without)
        prepare_lifting(graph)
        if "inputs" in widen:
            widen_inputs(graph, fit, self.target.capabilities)
        if "outputs" in widen:
            widen_outputs(graph, fit)
            policy["wide_outputs"] = True
        lift(graph, narrow=policy.get("dtype") != "int16")
        verify(graph)
        self.model, self.warnings = FloatModel(graph), []
        self.statistics = Statistics(self.model, fit)
        first = Plan(Policy(capabilities=self.target.capabilities, **policy))
        first = min_max(self.model, self.statistics, first, lambda *w: self.warnings.append(w))
        recipe = recipe_for(Demands())
        self.plan = follow(recipe, self.statistics, first)
        graph = materialize(self.model, self.plan)
        store_constants(graph, self.plan)
        self.inputs = [value.type for value in graph.body.args]
        self.outputs = [value.type for value in graph.body.outputs]
        if target == "tflite":
            self.content = write_tflite(graph, False)
            self._step = LiteFile(self.content).run
        else:
            legalize(graph, self.target, "auto", False)
            clean_up(graph, self.target)
            self.content = write_flatbuffer(graph)
            self._step = lambda codes: consumers.run_reference(self.content, codes)

    def truth(self, rows):
        evaluator, states, found = Evaluator(self.source), initial_states(self.source), []
        for x in as_fed(self.source, rows):
            y, *rest = evaluator.run(with_states([x], states))
            states = dict(enumerate(rest, start=1))
            found.append(y)
        return np.stack(found)

    def run(self, rows):
        states = [self.inputs[i].encode(x) for i, x in initial_states(self.source).items()]
        found = []
        for x in as_fed(self.source, rows):
            y, *states = self._step([self.inputs[0].encode(x), *states])
            found.append(self.outputs[0].decode(np.asarray(y)))
        return np.stack(found)

    def decibels(self, rows):
        return column_decibels(self.truth(rows), self.run(rows))
