"""Tries choices out by simulation, on samples that they did not learn from."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ir import ops
from ir.evaluator import snap_to_type
from ir.garbage import free_dead_graphs
from ir.graph import Graph, Value
from ir.types import Array
from quant.bench import Bench
from quant.measure.runner import Runner
from quant.measure.samples import Sample, Subset
from quant.measure.scores import Comparison, Scores
from quant.methods.biases import correct_biases
from quant.plan import Plan
from quant.weights import round_weights

Method = Callable[[Graph], Counter[str]]

_SECONDS_A_TRIAL = 0.6


def results_of(graph: Graph) -> list[Value]:
    """The outputs, without the states."""
    states = {state.output for state in graph.states}
    return [
        v for k, v in zip(graph.output_names, graph.body.outputs, strict=True) if k not in states
    ]


def logits_of(graph: Graph) -> list[Value]:
    """What a final softmax reads. Its error varies far less from sample to sample."""
    found = []
    for value in results_of(graph):
        while isinstance(value.op, ops.Reshape):
            value = value.op.operands[0]
        if isinstance(value.op, ops.Softmax):
            found.append(value.op.operands[0])
    return found


def centred(logits: Array) -> Array:
    return logits - logits.mean(-1, keepdims=True)  # type: ignore[no-any-return]


def _observer(graph: Graph, with_logits: bool) -> Callable[[Sample], list[Array]]:
    logits = logits_of(graph) if with_logits else []
    runner, places = Runner(graph, logits), list(map(graph.body.outputs.index, results_of(graph)))

    def run(sample: Sample) -> list[Array]:
        seen = {}

        def hook(value: Value, x: Array) -> Array:
            x = snap_to_type(value, x)
            if value in logits:
                seen[value] = centred(x)
            return x

        outputs = runner.run(sample, hook)
        return [*(outputs[place] for place in places), *(seen[value] for value in logits)]

    return run


def simulate(
    graph: Graph, samples: Subset, labels: Array | None = None, with_logits: bool = False
) -> Scores:
    model = Plan.of(graph).float_model
    truth, ours = _observer(model.graph, with_logits), _observer(graph, with_logits)

    def compare(row: int) -> Comparison:
        sample = samples.read(row)
        return Comparison.of(truth(sample), ours(sample))

    rows = model.bench.map("simulate", compare, samples.rows, model.cost.is_parallel)
    return Scores(rows, None if labels is None else labels[list(samples.rows)])


def _score(graph: Graph, bench: Bench, corrected: bool) -> float:
    """Of the graph as it would be after the passes that are still to come."""
    free_dead_graphs(graph)
    finished = graph.clone()
    round_weights(finished, bench)
    if corrected:
        correct_biases(finished)
    count = Plan.of(graph).float_model.cost.samples_in(_SECONDS_A_TRIAL, 6)
    return simulate(finished, bench.held_out.first(count), with_logits=True).mean_db


def keep_what_helps(
    graph: Graph, bench: Bench, variants: Sequence[Method], corrected: bool
) -> Mapping[str, int]:
    """Applies the first variant of a method, or at the best effort the one that helps most, if any.

    `corrected` says that bias correction is still to come.
    """
    if bench.effort != "best" or not bench.held_out:
        return variants[0](graph)
    best, best_counts, best_score = graph, Counter[str](), None
    for variant in variants:
        candidate = graph.clone()
        free_dead_graphs(graph)
        if not +(counts := variant(candidate)):
            continue
        if best_score is None:
            known = Plan.of(graph).score if corrected else None
            best_score = _score(graph, bench, corrected) if known is None else known
            best_counts["declined_on_held_out_samples"] = 1
        if (score := _score(candidate, bench, corrected)) > best_score:
            best, best_counts, best_score = candidate, counts, score
    graph.restore(best)
    if best_score is not None:
        graph.notes["plan"] = replace(Plan.of(graph), score=best_score)
    return best_counts
