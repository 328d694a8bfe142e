"""A float model with its statistics and its min/max plan, for the tests of one method."""

import numpy as np

from ir.evaluator import Evaluator
from quant.float_model import FloatModel
from quant.measure.samples import Subset
from quant.measure.statistics import Statistics
from quant.methods.min_max import min_max
from quant.methods.nearest_rounding import RoundWeights
from quant.plan.materialize import materialize
from quant.plan.plan import Plan, Policy


def normal(rng, shape):
    return rng.normal(size=shape)


class Planned:
    def __init__(self, graph, draw=normal, count=64, **policy):
        rng = np.random.default_rng(0)
        shapes = [value.shape for value in graph.body.args]
        rows = [[draw(rng, shape).astype("float32") for shape in shapes] for _ in range(count + 32)]
        self.model, self.unseen = FloatModel(graph), rows[count:]
        self.statistics = Statistics(self.model, Subset.shuffled(rows[:count]))
        self.first = min_max(self.model, self.statistics, Plan(Policy(**policy)))

    def apply(self, method, plan=None, **settings):
        return method(self.model, self.statistics, plan or self.first, **settings)

    def rounded(self, plan):
        return RoundWeights().apply(self.statistics, plan)

    def outputs(self, graph):
        evaluator = Evaluator(graph)
        return np.stack([evaluator.run(sample)[0] for sample in self.unseen])

    def errors(self, plan):
        quantized = materialize(self.model, self.rounded(plan))
        return self.outputs(quantized) - self.outputs(self.model.graph)

    def decibels(self, plan):
        signal = (self.outputs(self.model.graph) ** 2).sum()
        return 10 * np.log10(signal / (self.errors(plan) ** 2).sum())

    def group(self, plan, kind):
        """That of the first op of a kind."""
        op = next(op for op in self.model.graph.body.ops if op.name == kind)
        return plan.group_of[op.result.name]
