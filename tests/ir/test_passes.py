import pytest

from ir import ops
from ir.errors import TosaqError
from ir.passes import Pass, PassManager, Registry
from ir.printer import print_graph
from ir.rewrite import apply_rules, rewrites
from ir.types import TensorType
from ir.verifier import BrokenGraph
from tests.graphs import build, kinds


@rewrites(ops.Tanh)
def swap(op, b):
    return b.emit(ops.Sigmoid(), *op.operands)


def swapping(graph, context):
    return apply_rules(graph, [swap])


def breaking(graph, context):
    swapping(graph, context)
    graph.body.outputs[0].type = TensorType((9,))


def run(each, state=None, kind="function"):
    graph, warnings = build(lambda b, x: b.emit(ops.Tanh(), x), (4,)), []
    graph.kind, states = kind, {each.name: state} if state else {}
    records = []
    manager = PassManager(states, lambda *warning: warnings.append(warning), records.append)
    manager.show_from(graph)
    manager.run(each, graph, None)
    return graph, records[0] if records else None, [code for code, _, _ in warnings]


def test_pipelines_run_by_priority_and_a_clash_names_both_passes():
    registry = Registry(["a", "b"])
    registry.register(Pass("late", 2, "", swapping))
    registry.register(Pass("early", 1, "", swapping), ["a"])
    names = {k: [each.name for each in v] for k, v in registry.pipelines.items()}
    assert names == {"a": ["early", "late"], "b": ["late"]}
    with pytest.raises(ValueError, match="'late' and 'rival' share priority 2"):
        registry.register(Pass("rival", 2, "", swapping))


@pytest.mark.parametrize(
    "states", [{"needed": "disabled"}, {"needed": "fallback"}, {"x": "enabled"}]
)
def test_a_required_or_unknown_pass_cannot_be_set(states):
    registry = Registry(["a"])
    registry.register(Pass("needed", 1, "", swapping, required=True))
    with pytest.raises(TosaqError, match=repr(next(iter(states)))):
        registry.check_states(states)


def test_a_record_holds_the_counts_the_diff_and_the_text():
    graph, record, _ = run(Pass("swap", 1, "", swapping))
    assert (record.state, record.rewrites, record.ops_after) == ("ran", {"swap": 1}, 1)
    assert "+  %layer = sigmoid" in record.diff
    assert record.text.splitlines() == print_graph(graph)


def test_a_disabled_pass_changes_nothing():
    graph, record, _ = run(Pass("swap", 1, "", swapping), "disabled")
    assert (record.state, record.diff, kinds(graph)) == ("disabled", "", ["tanh"])


def test_a_failing_pass_ends_the_run_unless_it_is_a_fallback():
    with pytest.raises(BrokenGraph):
        run(Pass("break", 1, "", breaking))
    graph, record, warnings = run(Pass("break", 1, "", breaking), "fallback")
    assert (record.state, kinds(graph), warnings) == ("rolled_back", ["tanh"], ["pass_rolled_back"])


def test_a_pass_applies_to_its_kind_of_graph_alone():
    only_tf1 = Pass("swap", 1, "", swapping, applies_to="tf1")
    assert kinds(run(only_tf1, kind="tf1")[0]) == ["sigmoid"]
    graph, record, warnings = run(only_tf1, "enabled")
    assert (kinds(graph), record, warnings) == (["tanh"], None, ["option_ignored"])
