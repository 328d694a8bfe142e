from dataclasses import replace

from ir.printer import print_graph
from quant.effort import METHODS
from quant.plan.materialize import materialize
from tests.graphs import build, conv
from tests.quant.planning import Planned
from tests.quant.shipping import follow

EVERY_METHOD = [kind() for kind in METHODS]


def cnn():
    return build(lambda b, x: conv(b, conv(b, x, clamp=(0.0, 6.0))), (1, 8, 8, 3))


def test_no_method_changes_the_float_model_or_an_earlier_plan():
    planned = Planned(cnn())
    before = print_graph(planned.model.graph), str(planned.first)
    materialize(planned.model, follow(EVERY_METHOD, planned.statistics, planned.first))
    assert (print_graph(planned.model.graph), str(planned.first)) == before


def test_plans_are_compared_and_printed_by_their_choices():
    first, second = (
        follow(EVERY_METHOD, p.statistics, p.first) for p in (Planned(cnn()), Planned(cnn()))
    )
    assert first == second and str(first) == str(second)
    assert {line.split()[0] for line in str(first).splitlines()} >= {
        "type",
        "weights",
        "bias_shift",
    }
    wider = first.with_groups(lambda group: replace(group, dtype="int16"))
    assert wider != first and wider.changes_from(first) == {"type": 3}
