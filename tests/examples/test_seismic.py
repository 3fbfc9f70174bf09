from itertools import combinations

import h5py
import numpy as np
import pytest
from launching import EXAMPLES

TOPOLOGY = EXAMPLES / "seismic/topology.toml"


def by_sliding(a, b, window, max_lag):
    stack, weights = [], []
    for start in range(0, min(len(a), len(b)), window):
        x, y = (trace[start : start + window] - trace[start : start + window].mean() for trace in (a, b))
        if x.any() and y.any():
            padded = np.pad(y, (max_lag, max_lag + window))
            sums = [x @ padded[shift : shift + len(x)] for shift in range(2 * max_lag + 1)]
            stack.append(sums / np.sqrt((x @ x) * (y @ y)))
            weights.append(min(len(x), len(y)))
    return np.average(stack, axis=0, weights=weights)


@pytest.mark.parametrize(("ranks", "window", "max_lag"), [(1, 256, 300), (2, 100, 9), (5, 400, 0)])
def test_stacks_equal_direct_correlation(job, ranks, window, max_lag):
    rng = np.random.default_rng(ranks)
    traces = {name: rng.normal(5, size=size) for name, size in zip("abc", (1030, 1030, 777), strict=True)}
    traces["b"][:window] = 0
    with h5py.File(job.folder / "in.h5", "w") as file:
        file.update(traces)
    job.run(TOPOLOGY, ranks=ranks, input="in.h5", window=window, max_lag=max_lag)
    with h5py.File(job.folder / "correlations.h5") as file:
        assert sum(map(len, file.values())) == 3
        for a, b in combinations(traces, 2):
            expected = by_sliding(traces[a], traces[b], window, max_lag)
            np.testing.assert_allclose(file[a][b], expected, atol=1e-12)


def test_the_default_recordings_show_their_delays(job):
    job.run(TOPOLOGY)
    with h5py.File(job.folder / "correlations.h5") as file:
        assert [np.argmax(file["A"][station]) - 100 for station in "BCD"] == [12, 31, 57]


def test_a_missing_file_is_refused_before_any_work(job):
    assert "nowhere.h5" in job.run(TOPOLOGY, input="nowhere.h5", status=2).stderr
