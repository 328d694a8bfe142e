"""The one scorer of every search: runs a candidate's real artifact against the float model."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from quant.float_model import logits_of, results_of
from quant.measure.cost import Cost
from quant.measure.fidelity import Fidelity, Gauge, Reading
from quant.measure.parts import parts_of
from quant.measure.runner import Runner
from quant.measure.samples import Subset
from quant.measure.scores import Column, Comparison, Scores, columns_of, softened
from tosaq.compile.candidate import Candidate
from tosaq.compile.compiler import Compiler, logits_name
from tosaq.runtime.artifact import Arrays
from tosaq.runtime.comparing import compare_in_stretches, compare_on

_LEAST_SAMPLES, _MOST_SAMPLES = 8, 400  # bounds on time and memory, and not tuned
_LEAST_STREAM = 64  # steps, for errors to build up in a state
_SECONDS_OF_A_STRETCH = 0.6  # by the cost model


@dataclass(frozen=True)
class _Row:
    """Of one sample: with the outputs as they are, and with each final softmax softened."""

    plain: Comparison
    soft: Comparison
    reading: Reading


class Judge:
    """It is never given the verdict's samples. Each candidate runs on each sample at most once."""

    def __init__(self, compiler: Compiler, first: Candidate) -> None:
        self.compiler, self._first = compiler, first
        self._truths: dict[int, Arrays] = {}
        self._rows: dict[Candidate, dict[int, _Row]] = {}

    def samples(self, seconds: float, only_select: bool = False) -> Subset:
        """As many as the float model runs in those seconds, the least seen first."""
        splits = self.compiler.samples.splits
        among = self.compiler.samples.as_prepared(splits.select if only_select else splits.searched)
        count = min(self._cost.samples_in(seconds, _LEAST_SAMPLES), _MOST_SAMPLES)
        return self._stretches_of(among, count) if among.states else among.first(count)

    def _stretches_of(self, stream: Subset, count: int) -> Subset:
        """From its start to its end, as a recording may fall silent or get loud only late.

        They run as one batch, which costs little more than one where Python's calls take the time.
        """
        stretches = [
            list(rows)[: max(count, _LEAST_STREAM)]
            for _, rows in groupby(sorted(stream.rows), lambda row: row // self._stretch)
        ]
        most = 2 if self._cost.is_parallel else max(_MOST_SAMPLES // self._stretch, 2)
        places = np.linspace(0, len(stretches) - 1, min(most, len(stretches))).round().astype(int)
        return replace(stream, rows=tuple(row for place in places for row in stretches[place]))

    @cached_property
    def _stretch(self) -> int:
        return min(self._cost.samples_in(_SECONDS_OF_A_STRETCH, _LEAST_STREAM), _MOST_SAMPLES)

    def scores(self, candidate: Candidate, samples: Subset) -> Scores:
        splits, labels = self.compiler.samples.splits, None
        if splits.selects_on_evaluation and splits.labels is not None:
            labels = splits.labels[list(samples.rows)]
        return Scores(self._columns, [row.plain for row in self._run(candidate, samples)], labels)

    def soft_scores(self, candidate: Candidate, samples: Subset) -> Scores:
        """They rank candidates from fewer samples, but such a figure is not for users."""
        return Scores(self._soft_columns, [row.soft for row in self._run(candidate, samples)])

    def fidelity(self, candidate: Candidate, samples: Subset) -> Fidelity:
        readings = [row.reading for row in self._run(candidate, samples)]
        return Fidelity(self.gauge, readings)

    def _run(self, candidate: Candidate, samples: Subset) -> list[_Row]:
        known, data = self._rows.setdefault(candidate, {}), self.compiler.samples
        missing = replace(samples, rows=tuple(row for row in samples.rows if row not in known))

        def compare(row: int, found: Arrays) -> _Row:
            truth = self._truth(samples, row)
            plain = soft = Comparison.of(truth, found, self._columns)
            if self._softmaxes:
                soft = Comparison.of(self._soften(truth), self._soften(found), self._soft_columns)
            return _Row(
                plain, soft, self.gauge.read(truth, found, data.splits.searched.source, row)
            )

        if missing:
            built = self.compiler.build(replace(candidate, exposes_logits=True))
            artifact, workers = built.model.for_prepared_samples(), self.compiler.samples.workers
            if artifact.initial_state:
                rows = compare_in_stretches(missing, artifact, compare, workers, self._stretch)
            else:
                rows = compare_on(missing, artifact, compare, workers, "try")
            known.update(zip(missing.rows, rows, strict=True))
        return [known[row] for row in samples.rows]

    @cached_property
    def gauge(self) -> Gauge:
        return Gauge(self.compiler.source.graph, self.compiler.prepared(self._first))

    @cached_property
    def _cost(self) -> Cost:
        return self.compiler.statistics(self._first).cost

    @cached_property
    def _softmaxes(self) -> list[str]:
        return list(logits_of(self.compiler.prepared(self._first)))

    @cached_property
    def _columns(self) -> list[Column]:
        graph = self.compiler.prepared(self._first)
        return columns_of(results_of(graph), parts_of(graph))

    @cached_property
    def _soft_columns(self) -> list[Column]:
        return [c for c in self._columns if not (c.part and c.output in self._softmaxes)]

    def _soften(self, outputs: Arrays) -> Arrays:
        return outputs | {name: softened(outputs[logits_name(name)]) for name in self._softmaxes}

    @cached_property
    def _float_model(self) -> tuple[Runner, list[str]]:
        graph = self.compiler.prepared(self._first).clone()
        for name, logits in logits_of(graph).items():
            graph.add_output(logits_name(name), logits)
        return Runner(graph), graph.output_names

    def _truth(self, samples: Subset, row: int) -> Arrays:
        if row not in self._truths:
            runner, names = self._float_model
            self._truths[row] = dict(zip(names, runner.run(samples.read(row)), strict=True))
        return self._truths[row]
