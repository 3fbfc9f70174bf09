"""The searches against brute force, on points that are chosen to be hard."""

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest

from hws.filters.knn import narrowing, scanning, selection
from hws.filters.knn.training import TrainingSet

KINDS = {
    "normal": lambda random, normal, grid: normal,
    "float32": lambda random, normal, grid: normal.astype(np.float32).astype(float),
    "grid": lambda random, normal, grid: grid,
    "tenths": lambda random, normal, grid: grid / 10 + 0.3,  # Ties in theory, which rounding decides.
    "near ties": lambda random, normal, grid: grid + normal * 1e-9,
    "equal": lambda random, normal, grid: np.full(grid.shape, 3.5),
    "copies": lambda random, normal, grid: normal[random.integers(0, 4, len(grid))],
    "far": lambda random, normal, grid: 1e12 + normal,
    "far clusters": lambda random, normal, grid: random.integers(0, 3, (len(grid), 1)) * 1e9 + normal,
    "outliers": lambda random, normal, grid: normal * np.where(random.random((len(grid), 1)) < 0.1, 1e25, 1),
    "every scale": lambda random, normal, grid: normal * 10.0 ** random.integers(-300, 300, (len(grid), 1)),
    "uneven axes": lambda random, normal, grid: normal * 10.0 ** random.integers(-12, 12, grid.shape[1]),
    "huge": lambda random, normal, grid: normal * 1e100,
    "overflowing": lambda random, normal, grid: normal * 5e153,
    "largest": lambda random, normal, grid: random.uniform(-1, 1, grid.shape) * np.finfo(float).max,
    "tiny": lambda random, normal, grid: normal * 1e-100,
    "underflowing": lambda random, normal, grid: normal * 3e-162,
    "subnormal": lambda random, normal, grid: grid * 5e-324,
    "sphere": lambda random, normal, grid: normal / np.linalg.norm(normal, axis=1, keepdims=True) * (grid[:, :1] > -2),
}


def cases(kind, dimensions, rounds):
    random = np.random.default_rng(list(KINDS).index(kind))
    for _ in range(rounds):
        count = int(random.choice([1, 2, 17, 90, 400]))
        shape = (count + 80, int(random.choice(dimensions)))
        points = KINDS[kind](random, random.normal(size=shape), random.integers(-2, 3, shape).astype(float))
        k = min(count, int(random.choice([1, 2, 7, 30, count // 2 + 1, count])))
        yield random, points[:count], points[max(0, count - 10) :], k


@pytest.mark.parametrize("kind", KINDS)
def test_narrowing_is_exact(kind, brute):
    for random, train, samples, k in cases(kind, [1, 2, 3], 20):
        nearest = np.zeros((len(samples), k), np.uint32)
        assert not len(narrowing.search(train, samples, k, None, 1e9, nearest))
        assert np.array_equal(np.sort(nearest), np.sort(brute.nearest(train, samples, k)))

        by_place = np.unique(train[:, 0] > train[0, 0], return_inverse=True)[1]
        codes = random.choice([by_place, random.integers(0, min(3, len(train)), len(train))]).astype(np.uint32)
        winners = np.zeros((len(samples), 1), np.uint32)
        narrowing.search(train, samples, k, codes, 1e9, winners)
        assert winners[:, 0].tolist() == brute.labels(train, codes, samples, k)


@pytest.mark.parametrize("kind", KINDS)
def test_scanning_is_exact(kind, brute, monkeypatch):
    monkeypatch.setattr(scanning, "_GROUP_SIZE", 6 * scanning.ROWS)
    for random, train, samples, k in cases(kind, [1, 2, 5, 8, 19, 64, 150], 25):
        nearest = scanning.search(scanning.build(train, int(random.choice([1, 5, 40, 1000]))), samples, k)
        assert np.array_equal(np.sort(nearest), np.sort(brute.nearest(train, samples, k)))


@pytest.mark.parametrize("dimensions", [1, 7, 8, 9, 64, 127, 128, 129, 257, 784, 1031, 20_000])
def test_distances_have_the_bits_of_numpy(dimensions, brute):
    train = np.random.default_rng(dimensions).normal(size=(40, dimensions))
    training = TrainingSet(np.arange(40), train, np.zeros(40), 40)
    found = training.distances(train[:1], np.arange(40, dtype=np.uint32)[None])
    assert found[0].tolist() == brute.distances(train, train[0]).tolist()


def test_what_narrowing_gives_up_on_is_scanned(brute, monkeypatch):
    monkeypatch.setattr(narrowing, "_LEAST_BUDGET", 0)
    random = np.random.default_rng(0)
    train, labels = random.normal(size=(3000, 2)), random.integers(0, 5, 3000)
    samples = np.vstack([random.normal(size=(900, 2)) * 1e-3 - 1, random.normal(size=(1100, 2)) * 1e3 + 1e5])
    left = narrowing.search(train, samples, 5, None, 100, np.empty((2000, 5), np.uint32))
    assert 0 < len(left) < len(samples)
    training = TrainingSet(np.arange(3000), train, labels, 5)
    assert training.classify(samples).tolist() == brute.labels(train, labels, samples, 5)
    assert np.array_equal(np.sort(training.nearest(samples)), np.sort(brute.nearest(train, samples, 5)))


def test_only_the_first_k_copies_of_a_point_are_kept():
    rows = np.random.default_rng(0).permutation(1000)
    training = TrainingSet(rows, np.column_stack([rows % 2, rows * 0]).astype(float), rows, 3)
    assert training.rows.tolist() == [0, 1, 2, 3, 4, 5]
    assert training.points[:, 0].tolist() == [0, 1, 0, 1, 0, 1]


def test_a_tree_stays_shallow_when_halving_its_box_takes_off_one_point():
    built = scanning.build(2.0 ** np.arange(-1000, 1000)[:, None], 8)
    depths = np.zeros(len(built.nodes), int)
    for node, child in enumerate(built.nodes[:, scanning.CHILD]):
        if child:
            depths[child : child + 2] = depths[node] + 1
    assert depths.max() < 50


def test_the_nearest_are_kept_whatever_the_ties():
    random = np.random.default_rng(0)
    for width, k, levels in [(1, 1, 1), (9, 4, 1), (100, 50, 3), (100, 99, 1000), (300, 1, 40), (64, 64, 9)]:
        distances = random.choice([*random.random(levels) ** 20, np.inf], (50, width))
        rows = random.permuted(np.tile(np.arange(width), (50, 1)), axis=1)
        expected = np.take_along_axis(rows, np.lexsort((rows, distances))[:, :k], axis=1)
        codes = rows.astype(np.uint32)
        selection.keep_nearest(distances, rows, codes, np.empty(k), np.empty(k, np.int64))
        assert np.array_equal(np.sort(rows[:, :k]), np.sort(expected))
        assert np.array_equal(codes[:, :k], rows[:, :k])


def compiled_screen(monkeypatch, panels):
    monkeypatch.setattr(scanning, "PANELS", panels)
    return numba.njit("b1(f4[:, ::1], f4[::1], f4[:, :, ::1], u4[::1])")(lambda a, b, c, d: scanning.screen(a, b, c, d))


@pytest.mark.parametrize("width", [1, 2])
def test_a_tile_of_either_width_reports_who_is_close(width, monkeypatch):
    screen, random = compiled_screen(monkeypatch, width), np.random.default_rng(0)
    for count in 1, 2, 3:
        samples = random.integers(-9, 9, (scanning.ROWS, 5)).astype("f4")
        panels = random.integers(-9, 9, (count, 6, scanning.LANES)).astype("f4")
        products = np.hstack([panel[-1] + samples @ panel[:-1] for panel in panels[[0, min(1, count - 1)][:width]]])
        limits, masks = np.sort(products)[:, 7].copy(), np.zeros(scanning.ROWS, np.uint32)
        assert screen(samples, limits, panels, masks)
        assert np.array_equal(masks[:, None] >> np.arange(width * scanning.LANES) & 1, products <= limits[:, None])
        assert not screen(samples, products.min(axis=1) - 1, panels, masks)


@pytest.mark.parametrize(
    ("triple", "cpu", "panels", "instruction", "register", "count"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", 1, "fmla", ".4s", 24),
        ("x86_64-unknown-linux-gnu", "haswell", 1, "vfmadd", "ymm", 12),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", 2, "vfmadd", "zmm", 12),
    ],
)
def test_the_product_is_vectorised(triple, cpu, panels, instruction, register, count, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    compiled = compiled_screen(monkeypatch, panels)
    module = llvm.parse_assembly(compiled.inspect_llvm(compiled.signatures[0]))
    module.triple, machine = triple, llvm.Target.from_triple(triple).create_target_machine(cpu=cpu)
    module.data_layout = str(machine.target_data)
    lines = machine.emit_assembly(module).splitlines()
    assert sum(instruction in line and register in line for line in lines) >= count
