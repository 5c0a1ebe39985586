"""The smallest bias that a test says it can detect. validation/bias.py has the other simulations."""

import numpy as np
import pytest
from validation.bias import aggregate, credit_of, layout

from tokentilt.analysis import bias_statistics

pytestmark = pytest.mark.slow


def test_the_smallest_detectable_bias_is_caught_about_four_times_in_five():
    rng, (text, place) = np.random.default_rng(3), layout([20] * 100)
    first = (place > 0).astype(int)
    share = aggregate(
        credit_of(rng.integers(20, size=(1, 100)), [20] * 100), first, text, power=True
    ).detectable_share
    picks = np.where(rng.random((400, 1, 100)) < share, 0, rng.integers(20, size=(400, 1, 100)))
    found = [aggregate(credit_of(own, [20] * 100), first, text).estimate.p_value for own in picks]
    assert 0.7 <= np.mean(np.array(found) < bias_statistics.VERDICT_LEVEL) <= 0.95
