"""Raises TF1's dataflow loops and conds (Enter, Merge, Switch, Exit) to While and If."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ir.builder import Builder
from ir.errors import TosaqError
from ir.evaluator import reads
from ir.graph import GenericOp, Graph, Op, Region, Value
from ir.importers.request import ImportRequest
from ir.importers.savedmodel.source import (
    ENTERS,
    SWITCHES,
    TF1_FLOW,
    Provenance,
    attrs,
    in_order,
    kind,
    too_large,
)
from ir.types import UNKNOWN

Guards = tuple[tuple[Value, bool], ...]
"""The conditions under which a value is computed, outermost first."""


def raise_control_flow(graph: Graph, request: ImportRequest) -> Counter[str]:
    """Turns Switch and Merge loops and conds into While and If with regions."""
    counts: Counter[str] = Counter()
    pending = [(graph.body, 0)]
    while pending:
        region, depth = pending.pop()
        if depth > request.limits.nesting:
            raise too_large("nested loops and branches", request.limits.nesting)
        if any(kind(op) in TF1_FLOW for op in region.ops):
            counts["raise_loop"] += _Loops(graph, region, request.limits.nesting).raise_all()
            _sort(region)
            counts["raise_cond"] += _raise_conds(graph, region, request.limits.nesting)
            _sort(region)
        pending += [(inner, depth + 1) for op in region.ops for inner in op.regions]
    _require_raised(graph.body, set())
    return +counts


def _irregular(op: Op) -> TosaqError:
    return TosaqError(
        "unsupported_ops",
        f"Cannot convert {kind(op) or op.name} at {op.layer!r}: it is in a loop or branch that "
        "tf.while_loop or tf.cond did not build. Export the model with those.",
    )


def _require_raised(region: Region, visible: set[Value]) -> None:
    """No dataflow op is left, and no value is read outside the loop or branch that makes it."""
    visible.update(region.args)
    for op in [*region.ops, region.end]:
        if kind(op) in TF1_FLOW or not visible.issuperset(op.operands):
            raise _irregular(next((v.op for v in op.operands if v not in visible and v.op), op))
        for inner in op.regions:
            _require_raised(inner, visible)
        visible.update(op.results)
    visible.difference_update(region.args, (v for op in region.ops for v in op.results))


def _move(ops: Iterable[Op], region: Region) -> None:
    for op in ops:
        assert op.parent is not None
        op.parent.remove(op)
        region.insert(op, region.end)


def _sources(op: Op, region: Region) -> list[Op]:
    values = reads(op)
    if kind(op) == "Merge":
        values = [value for value in values if kind(value.op) != "NextIteration"]
    return [value.op for value in values if value.op and value.op.parent is region]


def _sort(region: Region) -> None:
    _move(in_order(region.ops, lambda op: _sources(op, region)), region)


def _succeed(graph: Graph, old: Value, new: Value) -> None:
    """A raised loop's or branch's result takes over from the file's Exit or Merge."""
    old.replace_with(new)
    tensors = Provenance.of(graph).tensors
    if old.name in tensors:
        tensors[new.name] = tensors[old.name]


def _scope(op: Op) -> str:
    return op.layer.rpartition("/")[0] or op.layer


class _Loops:
    def __init__(self, graph: Graph, region: Region, nesting: int) -> None:
        self._graph, self._region, self._nesting = graph, region, nesting
        self._places: dict[Op, int] = {op: place for place, op in enumerate(region.ops)}
        self._frames: dict[str, list[Op]] = defaultdict(list)
        for op in self._places:
            if kind(op) in ENTERS:
                self._frames[attrs(op)["frame_name"]].append(op)

    def raise_all(self) -> int:
        count = len(self._frames)
        while self._frames:
            self._raise(next(iter(self._frames)), 0)
        return count

    def _users(self, op: Op) -> Iterable[Op]:
        for user in [user for value in op.results for user in value.uses]:
            while user.parent is not self._region and user.parent and user.parent.owner:
                user = user.parent.owner
            yield user

    def _members(self, enters: Sequence[Op], depth: int) -> list[Op]:
        """The ops of a frame in order, once the loops nested in it are raised."""
        members, pending = set(enters), list(enters)
        while pending:
            op = pending.pop()
            for user in () if kind(op) == "Exit" else self._users(op):
                if user in members or user.parent is None:
                    continue
                if user not in self._places:
                    raise _irregular(op)
                if kind(user) in ENTERS:
                    if attrs(user)["frame_name"] not in self._frames:
                        raise _irregular(user)
                    user = self._raise(attrs(user)["frame_name"], depth + 1)
                members.add(user)
                pending.append(user)
        ordered = sorted(members, key=self._places.__getitem__)
        return in_order(ordered, lambda op: [s for s in _sources(op, self._region) if s in members])

    def _raise(self, frame: str, depth: int) -> Op:
        if depth >= self._nesting:
            raise too_large("nested loops", self._nesting)
        enters = self._frames.pop(frame)
        members = self._members(enters, depth)
        merges = [op for op in members if kind(op) == "Merge" and _steps(op)]
        switches = [
            op for op in members if kind(op) in SWITCHES and kind(op.operands[1].op) == "LoopCond"
        ]
        tests = {op.operands[1].op for op in switches} | {
            op for op in members if kind(op) == "LoopCond"
        }
        test = tests.pop() if len(tests) == 1 else None
        if test is None or test.parent is not self._region or not merges:
            raise _irregular(enters[0])
        exits = [op for op in members if kind(op) == "Exit"]
        steps = [_steps(merge)[0] for merge in merges]
        frame_ops = dict.fromkeys([*enters, *merges, *switches, test, *steps, *exits])
        inside = [op for op in members if op not in frame_ops]

        for enter in enters:
            enter.result.replace_with(enter.operands[0])
        firsts = [v for merge in merges for v in merge.operands if v.op not in frame_ops]
        if len(firsts) != len(merges):
            raise _irregular(test)
        condition = self._condition(test, merges, inside)
        body = Region(Value(self._graph.fresh_name(m.result.name), UNKNOWN) for m in merges)
        body.end.set_operands(step.operands[0] for step in steps)
        _move(inside, body)
        last = max(members, key=self._places.__getitem__)
        anchor = max(frame_ops, key=self._places.__getitem__)
        loop = GenericOp("tf.While")
        b = Builder(self._graph, anchor, _scope(test))
        b.insert(loop, firsts, [UNKNOWN] * len(merges), [condition, body])
        self._places[loop] = self._places[last]

        index = {merge.result: place for place, merge in enumerate(merges)}
        for switch in switches:
            if switch.operands[0] not in index:
                raise _irregular(switch)
            switch.results[0].replace_with(loop.results[index[switch.operands[0]]])
            switch.results[1].replace_with(switch.operands[0])
        for merge, arg in zip(merges, body.args, strict=True):
            merge.result.replace_with(arg)
        for each in exits:
            _succeed(self._graph, each.result, each.operands[0])
        for op in frame_ops:
            op.erase()
        return loop

    def _condition(self, test: Op, merges: Sequence[Op], inside: Sequence[Op]) -> Region:
        """A copy of the ops that the test needs. The body keeps them, as it may need them too."""
        needed = set(test.operands)
        chosen = []
        for op in reversed(inside):
            if needed.intersection(op.results):
                needed.update(reads(op))
                chosen.append(op)
        if any(kind(op).startswith("Assign") for op in chosen):
            raise _irregular(test)
        region = Region(Value(self._graph.fresh_name(m.result.name), UNKNOWN) for m in merges)
        twins = {merge.result: arg for merge, arg in zip(merges, region.args, strict=True)}
        for op in reversed(chosen):
            Builder(self._graph, region.end).copy(op, twins)
        region.end.set_operands([twins.get(test.operands[0], test.operands[0])])
        return region


def _steps(merge: Op) -> list[Op]:
    """The NextIteration of a loop's Merge, in a list that is empty for any other Merge."""
    steps = [v.op for v in merge.operands if v.op and kind(v.op) == "NextIteration"]
    if steps and (len(steps), len(merge.operands)) != (1, 2):
        raise _irregular(merge)
    return steps


def _predicate(value: Value) -> Value:
    while value.op and kind(value.op) in {"Identity", *SWITCHES}:
        value = value.op.operands[0]
    return value


def _raise_conds(graph: Graph, region: Region, nesting: int) -> int:
    guards: dict[Value, Guards] = {}
    within: dict[Op, Guards] = {}  # for a Switch or Merge, those of its guarded side
    for op in region.ops:
        if kind(op) in TF1_FLOW - SWITCHES - {"Merge"}:
            raise _irregular(op)
        deepest = max((guards.get(value, ()) for value in reads(op)), key=len, default=())
        if kind(op) in SWITCHES:
            sides = [(*deepest, (_predicate(op.operands[1]), side)) for side in (False, True)]
            guards.update(zip(op.results, sides, strict=True))
            deepest = sides[0]
        elif kind(op) == "Merge" and (not deepest or len(op.operands) != 2):
            raise _irregular(op)
        else:
            guards.update(dict.fromkeys(op.results, deepest[: -1 if kind(op) == "Merge" else None]))
        if len(deepest) > nesting:
            raise too_large("nested branches", nesting)
        within[op] = deepest

    count = 0
    for depth in range(max(map(len, within.values()), default=0), 0, -1):
        for cond in _connected([op for op in region.ops if len(within[op]) == depth]):
            branch = _raise_cond(graph, cond, within, guards)
            within[branch] = within[cond[0]][:-1]
            guards.update(dict.fromkeys(branch.results, within[branch]))
            count += 1
    return count


def _connected(ops: Sequence[Op]) -> list[list[Op]]:
    """Groups the ops of each cond. A Merge's result belongs to no branch, so it joins none."""
    links: dict[Op, list[Op]] = {op: [] for op in ops}
    for op in ops:
        for value in reads(op):
            if value.op in links and kind(value.op) != "Merge":
                links[op].append(value.op)
                links[value.op].append(op)
    roots: dict[Op, Op] = {}
    groups: dict[Op, list[Op]] = defaultdict(list)
    for op in ops:
        pending = [op]
        while pending:
            if (each := pending.pop()) not in roots:
                roots[each] = op
                pending += links[each]
        groups[roots[op]].append(op)
    return list(groups.values())


def _raise_cond(
    graph: Graph, cond: Sequence[Op], within: dict[Op, Guards], guards: dict[Value, Guards]
) -> Op:
    switches = [op for op in cond if kind(op) in SWITCHES]
    merges = [op for op in cond if kind(op) == "Merge"]
    inside = [op for op in cond if kind(op) not in TF1_FLOW]
    if not switches or len({within[op][-1][0] for op in cond}) > 1:
        raise _irregular(cond[0])
    regions = {True: Region(), False: Region()}
    outputs: dict[bool, list[Value]] = {True: [], False: []}
    for merge in merges:
        side = within[merge][-1][1]
        ours, other = sorted(merge.operands, key=lambda v: guards.get(v) != within[merge])
        if guards.get(other) == within[merge]:
            raise _irregular(merge)
        outputs[side].append(ours)
        outputs[not side].append(other)
    branch = GenericOp("tf.If")
    anchor = (merges or switches)[-1]
    b = Builder(graph, anchor, _scope(anchor))
    b.insert(branch, switches[0].operands[1:], [UNKNOWN] * len(merges), regions.values())
    for side, region in regions.items():
        _move([op for op in inside if within[op][-1][1] == side], region)
        region.end.set_operands(outputs[side])
    for merge, result in zip(merges, branch.results, strict=True):
        _succeed(graph, merge.result, result)
        merge.erase()
    for switch in switches:
        for result in switch.results:
            if any(user is switch.parent.end for user in result.uses if switch.parent):
                raise _irregular(switch)
            result.replace_with(switch.operands[0])
        switch.erase()
    return branch
