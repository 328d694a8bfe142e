import numpy as np

from ir import ops
from quant.methods.bias_correction import bias_correction
from quant.methods.nearest_rounding import nearest_rounding
from tests.graphs import build, dense, noise
from tests.quant.planning import Planned


def test_nearest_rounding_is_within_half_a_step_and_uses_every_code():
    planned = Planned(build(lambda b, x: dense(b, x, 8), (1, 32)))
    ((name, rounded),) = planned.apply(nearest_rounding).weights.items()
    steps = ops.constant(planned.model.layers[name].weights) / rounded.scales[:, None]
    assert np.abs(steps - rounded.codes).max() <= 0.5001
    assert (np.abs(rounded.codes).max(1) == 127).all()


def test_it_removes_the_mean_error_of_rounded_weights():
    graph = build(lambda b, x: dense(b, x, 8), (16, 64))
    planned = Planned(graph, lambda rng, shape: rng.normal(5, 0.3, shape), dtype="int16")
    plain = planned.rounded(planned.first)
    plans = plain, planned.apply(bias_correction, plain)
    before, corrected = (np.abs(planned.errors(plan).mean((0, 1))).mean() for plan in plans)
    assert corrected < before / 10


def test_it_spares_logits_that_matter_only_far_from_their_mean():
    def shifts(bias):
        def forward(b, x):
            logits = b.emit(ops.Dense(), x, b.const(noise(8, 32) / 2), b.const(np.full(8, bias)))
            return b.emit(ops.Sigmoid(), logits)

        planned = Planned(
            build(forward, (256, 32)), lambda rng, s: rng.normal(0.1, 1, s), dtype="int16"
        )
        return planned.apply(bias_correction, planned.rounded(planned.first)).bias_shifts

    assert shifts(0.0)
    assert not shifts(-12.0)
