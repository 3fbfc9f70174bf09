"""A slice of the random jobs. `make fuzz` runs many more."""

import os

import pytest
from random_flows.jobs import check


@pytest.mark.parametrize("seed", range(15 * int(os.environ.get("HWS_TEST_SEEDS", 4))))
def test_a_random_job(seed):
    assert check(seed)
