"""Advice that is not provisional. `make validate` measures how often it goes to a poor method."""

import pytest
from validation.advice import with_share


@pytest.mark.slow
def test_a_method_well_over_the_line_is_advised_firmly():
    assert all(with_share(0.97, seed=0).values())
