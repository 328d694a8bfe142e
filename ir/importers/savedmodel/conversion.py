"""Converts source ops to ours, in order, so that each sees its operands' static shapes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ir import ops, rewrite
from ir.builder import Builder
from ir.errors import InvalidOp, Unsupported
from ir.evaluator import ConstantValues
from ir.graph import Graph, Op, Region, State, Value
from ir.importers import cuts, fixed_inputs
from ir.importers.decompositions.fourier import Complex
from ir.importers.request import ImportRequest
from ir.importers.savedmodel import integer_types, source
from ir.importers.savedmodel.converters import CONVERTERS, LISTS, WRITES, spectral
from ir.importers.savedmodel.converters.context import ConversionContext
from ir.importers.savedmodel.converters.lists import TensorList
from ir.importers.savedmodel.source import kind
from ir.importers.savedmodel.support import best_cut
from ir.importers.wide_integers import TOO_WIDE, WideIntegers
from ir.ops.base import require
from ir.refusals import Refusals
from ir.types import TensorType

_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a converter raises on operands and attributes that TensorFlow would not take either."""
_MOST_AXES = 32
_LARGEST_SHAPE_BYTES = 1 << 24  # of a tensor that is computed on the way to a shape


@dataclass(eq=False)
class _Variable:
    """What it holds changes as the conversion passes each write."""

    held: Value


Item = Value | TensorList
Meaning = Item | Complex | _Variable


class _Refused(Exception):
    def __init__(self, op: Op, error: Exception) -> None:
        self.op, self.error = op, error


def convert_ops(graph: Graph, request: ImportRequest) -> Counter[str]:
    """Replaces TensorFlow's ops by ours, tensor lists by tensors, and variables by their values."""
    old = graph.body
    for arg in old.args:
        arg.uses.clear()
    graph.body = Region(old.args)
    conversion = _Conversion(graph, request)
    conversion.convert_main(old)
    if conversion.has_drafts:  # their ops still count as users of the values that they read
        graph.restore(graph.clone())
    rewrite.drop_dead_code(graph)
    graph.provenance = None  # it holds the whole file
    refusals = Refusals()
    conversion.wide.refuse_unsettled(graph, refusals)
    for op in graph.body.walk():
        if not all(value.type.size for value in op.results):
            refusals.add(op.layer, op.name, "TOSA has no empty tensors")
    refusals.raise_any("Check input_shapes, or export the model without these layers.")
    return conversion.counts


class _Conversion:
    def __init__(self, graph: Graph, request: ImportRequest) -> None:
        self._graph, self._request = graph, request
        self._constants = ConstantValues(most_bytes=_LARGEST_SHAPE_BYTES)
        self.wide = WideIntegers(self._constants)
        self._meanings: dict[Value, Meaning] = {arg: arg for arg in graph.body.args}
        self._states: dict[str, _Variable] = {}
        self._named: set[Value] = set()
        self._size = 0
        self.has_drafts = False
        self.counts: Counter[str] = Counter()

    def convert_main(self, main: Region) -> None:
        refusals, graph = Refusals(), self._graph
        stopped: dict[Op, Exception] = {}
        for op in main.ops:
            inner = (value for region in op.regions for value in region.captures())
            if all(value in self._meanings for value in (*op.operands, *inner)):
                try:
                    self._convert(op, graph.body)
                except _Refused as refused:
                    refusals.add(refused.op.layer, kind(refused.op), str(refused.error))
                    stopped[op] = refused.error
        for name, value in zip(graph.output_names, main.outputs, strict=True):
            if isinstance(self._meanings.get(value), TensorList):
                refusals.add(name, "the output", "it is a tensor list, which needs stacking")
            elif isinstance(self._meanings.get(value), Complex):
                refusals.add(name, "the output", "TOSA has no complex64 tensors")
        if refusals:
            fixed_inputs.raise_if_curable(refusals, stopped.values(), graph, self._request)
            cut = best_cut(
                graph, main, graph.input_names, graph.output_names, set(stopped), self._request
            )
            refusals.raise_any(f"Check input_shapes. {cuts.advice(cut)}", suggestion=cut)
        graph.body.end.set_operands(_tensors(self._items(main.outputs)))
        for state in graph.states:
            graph.add_output(state.output, self._states[state.input].held)

    def _items(self, values: Sequence[Value]) -> list[Item]:
        held = self._held(values)
        items = [each for each in held if not isinstance(each, Complex)]
        if len(items) < len(held):
            raise Unsupported("it passes a complex tensor on; pass its two parts instead")
        return items

    def _held(self, values: Sequence[Value]) -> list[Item | Complex]:
        meanings = (self._meanings[value] for value in values)
        return [each.held if isinstance(each, _Variable) else each for each in meanings]

    def _spend(self, count: int) -> None:
        self._size += count
        if self._size > self._request.limits.graph_ops:
            raise source.too_large("ops", self._request.limits.graph_ops)

    def _convert(self, op: Op, target: Region) -> None:
        b = ConversionContext(self._graph, target.end, op, self.wide, self._request)
        try:
            results = self._results(b, op)
            require(len(results) == len(op.results), "it has the wrong number of results")
            made = [value for each in b.made for value in each.results]
            require(all(v.rank <= _MOST_AXES for v in made), "its result has too many axes")
        except (Unsupported, InvalidOp) as error:
            raise _Refused(op, error) from None
        except _MALFORMED as error:
            malformed = InvalidOp(f"its operands or attributes are malformed ({error})")
            raise _Refused(op, malformed) from None
        self._spend(max(len(made), 1))
        for value in made:
            self._request.check_size(op.layer, value.type)
        fresh = set(made)
        for old, new in zip(op.results, results, strict=True):
            self._meanings[old] = new
            if isinstance(new, Value) and new in fresh and old not in self._named:
                self._named.add(old)
                new.name = old.name

    def _results(self, b: ConversionContext, op: Op) -> Sequence[Meaning]:
        name = kind(op)
        if isinstance(op, ops.Const):
            return b.insert(op.detached(), (), [op.result.type])
        self.counts[name] += 1
        if not op.regions and spectral.is_spectral(b, held := self._held(op.operands)):
            return spectral.convert(b, held)
        operands = self._items(op.operands)
        if name == "While":
            return self._loop(b, op, operands)
        if name == "If":
            return self._branch(b, op, b.cast(_tensors(operands)[0], "bool"))
        if name in source.VARIABLES:
            return [self._variable(b, op, *_tensors(operands))]
        result = CONVERTERS[name](b, *(operands if name in LISTS else _tensors(operands)))
        b.attrs.require_read(name)
        tensors = [each for each in operands if isinstance(each, Value)]
        if isinstance(result, Value) and name != "Const":
            result = integer_types.in_own_type(b, tensors, result)
        elif b.wide.any_too_wide(tensors):
            raise Unsupported(TOO_WIDE)
        if name in WRITES:
            variable = self._meanings[op.operands[0]]
            if not isinstance(variable, _Variable) or variable not in self._states.values():
                raise Unsupported("which variable it writes is known only at run time")
            same = result.type.real == variable.held.type.real
            require(same, "it changes the shape or type of its variable")
            variable.held = result
            return [variable] * len(op.results)
        return result if isinstance(result, list | tuple) else [result]

    def _variable(self, b: ConversionContext, op: Op, saved: Value) -> _Variable:
        if not any(kind(u) in WRITES and u.operands[0] is op.result for u in op.result.uses):
            return _Variable(saved)
        graph, name = self._graph, op.layer
        while name in graph.input_names or f"{name}_next" in graph.output_names:
            name += "_state"
        graph.states.append(State(name, f"{name}_next", b.known(saved, "value")))
        self._states[name] = _Variable(graph.add_input(name, saved.type))
        return self._states[name]

    def _written(self, op: Op) -> list[_Variable]:
        writes = (each for region in op.regions for each in region.walk() if kind(each) in WRITES)
        found = (self._meanings.get(write.operands[0]) for write in writes)
        return list(dict.fromkeys(each for each in found if isinstance(each, _Variable)))

    def _enter(
        self, body: Region, target: Region, items: Sequence[Item], written: Sequence[_Variable]
    ) -> list[Item]:
        """Converts a region. The `written` variables follow its arguments and its outputs."""
        self._spend(1)
        self._meanings.update(zip(body.args, items, strict=False))
        _store(written, items)
        for op in body.ops:
            self._convert(op, target)
        return [*self._items(body.outputs), *(variable.held for variable in written)]

    def _branch(self, b: ConversionContext, op: Op, condition: Value) -> list[Item]:
        condition, written = b.reshape(condition, ()), self._written(op)
        before = [variable.held for variable in written]
        if (holds := self._constants.of(condition)) is not None:
            taken = op.regions[0 if holds else 1]
            return self._enter(taken, b.region_here, before, written)[: len(op.results)]
        regions = [Region(), Region()]
        sides = [
            self._enter(body, region, before, written)
            for body, region in zip(op.regions, regions, strict=True)
        ]
        for region, items, others in zip(regions, sides, sides[::-1], strict=True):
            inner = Builder(self._graph, region.end, op.layer)
            items[:] = _filled_like(inner, items, others)
            region.end.set_operands(_flatten(inner, items))
        if _forms(sides[0]) != _forms(sides[1]):
            raise fixed_inputs.KnownTooLate("its branches give different shapes", condition)
        results = b.insert(ops.If(), [condition], [v.type for v in regions[0].outputs], regions)
        return _store(written, _unflatten(sides[0], results))

    def _loop(self, b: ConversionContext, op: Op, operands: list[Item]) -> list[Item]:
        """Shapes that change from step to step are static only once the loop is unrolled."""
        written = self._written(op)
        carried = [*operands, *(variable.held for variable in written)]
        condition, body = op.regions
        require(not any(kind(each) in WRITES for each in condition.walk()), "its test writes")
        try:
            return _store(written, self._rolled(b, op, carried, written))
        except _Refused:
            self.has_drafts = True
            for _ in range(self._request.limits.loop_steps):
                test = _tensors(self._enter(condition, b.region_here, carried, written))[0]
                if (goes_on := self._constants.of(test)) is None:
                    break
                if not goes_on:
                    self.counts["unroll_loop"] += 1
                    return _store(written, carried)
                carried = self._enter(body, b.region_here, carried, written)
            raise

    def _rolled(
        self, b: ConversionContext, op: Op, carried: list[Item], written: list[_Variable]
    ) -> list[Item]:
        def convert(body: Region) -> tuple[Region, list[Item]]:
            tensors = [each for each in map(_tensor_of, carried) if each is not None]
            region = Region(Value(self._graph.fresh_name(v.name), v.type.real) for v in tensors)
            return region, self._enter(body, region, _unflatten(carried, region.args), written)

        if None in map(_tensor_of, carried):  # a list's first write shows its elements' shape
            self.has_drafts = True
            carried = _filled_like(b, carried, convert(op.regions[1])[1])
        (condition, tests), (body, nexts) = map(convert, op.regions)
        if _forms(nexts) != _forms(carried):
            reason = "its shapes change from step to step, and its length is not fixed"
            raise _Refused(op, Unsupported(reason))
        inner = Builder(self._graph, condition.end, op.layer)
        condition.end.set_operands([inner.reshape(inner.cast(_tensors(tests)[0], "bool"), ())])
        body.end.set_operands(_flatten(Builder(self._graph, body.end, op.layer), nexts))
        firsts = _flatten(b, carried)
        results = b.insert(ops.While(), firsts, [v.type for v in firsts], [condition, body])
        return _unflatten(carried, results)


def _tensors(items: Sequence[Item]) -> list[Value]:
    tensors = [item for item in items if isinstance(item, Value)]
    if len(tensors) < len(items):
        raise Unsupported("it takes a tensor list where a tensor is needed")
    return tensors


def _store(written: Sequence[_Variable], items: Sequence[Item]) -> list[Item]:
    """Puts the last items into the variables, and gives the others."""
    count = len(items) - len(written)
    for variable, value in zip(written, _tensors(items[count:]), strict=True):
        variable.held = value
    return list(items[:count])


def _tensor_of(item: Item) -> Value | None:
    return item.rows if isinstance(item, TensorList) else item


def _forms(items: Sequence[Item]) -> list[tuple[int | None, TensorType | None]]:
    lengths = [item.length if isinstance(item, TensorList) else None for item in items]
    types = [None if each is None else each.type.real for each in map(_tensor_of, items)]
    return list(zip(lengths, types, strict=True))


def _filled_like(b: Builder, items: Sequence[Item], others: Sequence[Item]) -> list[Item]:
    """Gives lists that nothing has written yet zeros, in the shape that their twins have."""
    return [
        item.filled(b, other.rows.shape[1:])
        if isinstance(item, TensorList) and isinstance(other, TensorList) and other.rows
        else item
        for item, other in zip(items, others, strict=True)
    ]


def _flatten(b: Builder, items: Sequence[Item]) -> list[Value]:
    """The tensors to carry. A uint8 input's grid must not bind what takes its place later."""
    tensors = (each for each in map(_tensor_of, items) if each is not None)
    return [b.emit(ops.Requantize(), x) if x.type.quant else x for x in tensors]


def _unflatten(like: Sequence[Item], tensors: Sequence[Value]) -> list[Item]:
    rest = iter(tensors)
    return [
        next(rest)
        if isinstance(item, Value)
        else replace(item, rows=next(rest) if item.rows else None)
        for item in like
    ]
