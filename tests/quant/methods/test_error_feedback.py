import numpy as np
import pytest

from quant.methods.error_feedback import Feedback, Grid, round_with_feedback


@pytest.mark.parametrize("taps", [9, 150])
@pytest.mark.parametrize("largest", [7, 127])
def test_feedback_beats_nearest_rounding_on_unseen_inputs(taps, largest):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(taps, taps)) * np.geomspace(1, 0.02, taps)[:, None]
    seen, unseen = rng.normal(size=(2, 2000, taps)) @ mixing
    weights = rng.normal(size=(32, taps)).astype("float32")
    scales = np.abs(weights).max(1).astype(float) / largest
    feedback = Feedback.of((seen.T @ seen)[None])

    found = round_with_feedback(weights, Grid(scales, largest), feedback, varies=False)

    def error(codes):
        return ((unseen @ (codes * scales[:, None] - weights).T) ** 2).mean()

    assert np.array_equal(found.scales, scales)
    assert np.abs(found.codes).max() <= largest
    assert error(found.codes) < 0.6 * error(np.rint(weights / scales[:, None]))


def test_a_long_filter_gains_by_clipping_a_peak_that_its_neighbours_make_up_for():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(4000, 8)) @ rng.normal(size=(8, 64))
    inputs += rng.normal(size=inputs.shape) * 0.1
    weights = rng.normal(size=(40, 64)).astype("float32")
    weights[:, 0] = 10
    taps, grid = Feedback.of((inputs.T @ inputs)[None]), Grid(np.full(40, 10 / 127), 127)

    def error(clips):
        found = round_with_feedback(weights, grid, taps, True, clips)
        return ((inputs @ (found.codes * found.scales[:, None] - weights).T) ** 2).sum()

    assert error(clips=True) < 0.9 * error(clips=False)
