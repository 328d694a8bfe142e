"""Holds a result against the source's own runtime: directly, or through our checked import."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from ir import ops
from ir.errors import TosaqError
from ir.importers.request import Warn
from ir.rewrite import apply_rules
from ir.types import Array
from quant.float_model import results_of
from quant.measure.runner import Runner
from quant.measure.samples import Subset, fed_names
from quant.prepare.prepare_lifting import fold_constant
from tosaq.formats.model_file import Runtime
from tosaq.formats.source import Source
from tosaq.runtime.comparing import Truth

IMPORTED_GRAPH = "imported_graph"
_IMPORT_CHECK_SAMPLES = 2


@dataclass(frozen=True, eq=False)
class Reference:
    """What the user's own model gives for those samples."""

    source: Source
    samples: Subset
    warn: Warn
    default_kernels: bool = False

    @property
    def truth(self) -> Truth:
        return self._on_runtime or self._on_imported_graph

    @property
    def name(self) -> str:
        return self._runtime_id if self._on_runtime else IMPORTED_GRAPH

    def check_import(self) -> dict[str, float] | None:
        """The report's `import_check`. A format that can find a faulty layer raises for it."""
        fed = [
            list(self._inputs(row).values()) for row in self.samples.rows[:_IMPORT_CHECK_SAMPLES]
        ]
        found = None
        with self._unless_the_runtime_fails():
            found = self.source.file.check_import(self.source.imported, fed)
        return None if found is None else {"samples": len(fed), "sqnr_db": round(found, 2)}

    @property
    def _runtime_id(self) -> str:
        return self.source.file.runtime_name.lower().replace(" ", "")

    @contextmanager
    def _unless_the_runtime_fails(self) -> Iterator[None]:
        try:
            yield
        except TosaqError as error:
            if error.code != "reference_failed":
                raise
            detail = f"{error} So the result is compared with our own import, unchecked."
            self.warn(f"{self._runtime_id}_unavailable", detail, None)

    def _inputs(self, row: int) -> dict[str, Array]:
        named = dict(zip(self.source.graph.input_names, self.samples.read(row), strict=True))
        return self.source.in_the_files_layout(named)

    def _results(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        names = results_of(self.source.graph)
        return self.source.in_our_layout({name: outputs[name] for name in names})

    @cached_property
    def _on_imported_graph(self) -> Truth:
        graph = self.source.imported.clone()
        apply_rules(graph, [fold_constant])  # XNNPACK takes only layers with constant weights
        runner = Runner(graph)

        def run(row: int) -> dict[str, Array]:
            outputs = runner.run(list(self._inputs(row).values()))
            return self._results(dict(zip(graph.output_names, outputs, strict=True)))

        return run

    @cached_property
    def _on_runtime(self) -> Truth | None:
        graph, rows = self.source.graph, self.samples.rows
        with self._unless_the_runtime_fails():
            runtime = self.source.file.runtime(self.source.imported, self.default_kernels)
            if runtime is None:
                return None
            if any(isinstance(op, ops.While) for op in graph.walk()):
                for row in range(max(rows) + 1) if graph.states else rows:
                    self._on_imported_graph(row)  # only our evaluator leaves an endless loop
            truth = self._stream_through(runtime)
            truth(0 if graph.states else rows[0])
            return truth
        return None

    def _stream_through(self, runtime: Runtime) -> Truth:
        """The runtime keeps its own variables, and its own outputs feed the declared states."""
        imported, states = self.source.imported, self.source.graph.states
        fed, last = fed_names(imported), dict[str, Array]()
        declared = [state for state in states if state.input in fed]

        def run(row: int) -> dict[str, Array]:
            inputs, goes_on = self._inputs(row), bool(states) and row > 0
            if goes_on:
                inputs |= {state.input: last[state.output] for state in declared}
            found = runtime.run([inputs[name] for name in fed], fresh=not goes_on)
            outputs = dict(zip(results_of(imported), found, strict=True))
            last.update((state.output, outputs[state.output]) for state in declared)
            return self._results(outputs)

        return run
