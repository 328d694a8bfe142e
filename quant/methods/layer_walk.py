"""Runs samples through a quantized graph in step, for a method to revise its layers in turn."""

from collections.abc import Collection, Iterator

import numpy as np

from ir import ops
from ir.graph import Graph, Op
from ir.types import Array
from quant.measure.runner import Runner
from quant.measure.samples import Subset
from quant.measure.statistics import Statistics


def walk_layers(
    graph: Graph, names: Collection[str], samples: Subset, statistics: Statistics, stage_name: str
) -> Iterator[tuple[ops.Weighted, list[Array]]]:
    """Each named layer outside loops and branches, with its input in each sample.

    The caller may change the layer's weights and bias. The later layers then see what it gives.
    """

    def is_named(op: Op) -> bool:
        return bool(op.results) and op.result.name in names

    runner = Runner(graph, starts_stage=is_named)  # a kernel reads its weights when first run
    stages, workers = runner.stages, statistics.workers
    while stages and not is_named(stages[-1].ops[0]):
        stages.pop()
    batch = [runner.evaluator.start(sample) for sample in samples] if stages else []
    total = len(stages)
    while stages:
        stage = stages.pop(0)  # which frees its kernel after use
        if is_named(layer := stage.ops[0]):
            assert isinstance(layer, ops.Weighted)
            yield layer, [known[layer.x] for known in batch]
            constants = {value: np.asarray(ops.constant(value)) for value in layer.operands[1:]}
            for known in batch:
                known.update(constants)
        if stages:
            list(workers.map("", stage.advance, batch, statistics.cost.is_parallel))
        workers.progress(stage_name, total - len(stages), total)
