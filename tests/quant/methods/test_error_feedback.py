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
