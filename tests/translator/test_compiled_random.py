"""A random filter gives the same records, errors and state when it is compiled. HWS_TEST_SEEDS runs more of them."""

import os

import pytest
from random_filters import compare

SEEDS = range(int(os.environ.get("HWS_TEST_FIRST_SEED", "0")), int(os.environ.get("HWS_TEST_SEEDS", "10")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_filter(seed):
    if (pairs := compare(seed)) is None:
        pytest.skip("it changes a record that is held twice")
    for found, expected in pairs:
        assert found == expected
