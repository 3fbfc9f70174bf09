"""Compare and Merge, joined by hand, with tiny blocks and in shuffled orders."""

import pickle

import numpy as np
import pytest

from hws import InputError
from hws.filters.knn import Block, Compare, Merge

LABELS = [
    np.array([0, 1, 2]),
    np.array([-(2**63), -1, 2**62, 2**62 + 1]),
    np.array([2**64 - 1, 2**64 - 2, 0], np.uint64),
    np.array(["b", "B", "ab", "é", "a" * 30, "10", "9"], object),
    np.array([0.5, -0.25]),
    np.arange(1000),
]


def blocks(random, points, labels, rows, shares):
    yield Block("file", shares, rows[:0], points[:0])
    for part in np.array_split(rows, random.integers(1, 4)):
        yield Block("file", shares, part, points[part], None if labels is None else labels[part])


def compare(random, train, labels, samples, k, instance, instances, split):
    """What one instance sends."""
    sent, filter_ = [], Compare(k)
    filter_.instance, filter_.instances, filter_.send = instance, instances, sent.append
    filter_.search_values, filter_.search_neighbours, filter_.record_neighbours = 1, 100, 20
    for port, points, own_labels in ("train", train, labels), ("samples", samples, None):
        shares = instances if port == split else 1
        rows = np.arange(len(points))[instance % shares :: shares]
        for block in blocks(random, points, own_labels, rows, shares):
            filter_.process(port, block)
        filter_.on_input_halt(port)
    return pickle.loads(pickle.dumps(sent))


class Merging(Merge):
    """Takes from the lowest share that it does not hold: as unfair as can be."""

    def run(self, queues):
        self.batches, self.held, self.most_kept = [], set(), 0
        self.send_batch, self.hold, self.release = self.batches.append, self.held.add, self.held.discard
        while any(queues):
            queue = next(queue for share, queue in enumerate(queues) if queue and share not in self.held)
            self.process("in", queue.pop(0))
            self.most_kept = max(self.most_kept, len(self.best))
        self.finish()
        return [label for _, label in sorted(row for batch in self.batches for row in batch.tolist())]


@pytest.mark.parametrize("split", ["train", "samples"])
def test_any_number_of_instances_gives_the_same_labels(split, brute):
    random = np.random.default_rng(0)
    for case in range(60):
        count, dimensions, instances = (int(random.choice(among)) for among in ([1, 3, 60], [1, 2, 9], [1, 2, 5]))
        train = random.integers(0, 4, (count, dimensions)) / 10
        samples = random.integers(0, 8, (random.choice([0, 1, 50, 300]), dimensions)) / 20
        labels = random.choice(LABELS[case % len(LABELS)], count)
        k = int(random.choice([1, random.integers(1, count + 1), count]))
        merge = Merging()
        queues = [compare(random, train, labels, samples, k, n, instances, split) for n in range(instances)]
        assert merge.run(queues) == brute.labels(train, labels, samples, k)
        assert merge.most_kept <= Merge.lead
        assert merge.batches[0]["labels"].dtype.kind == labels.dtype.kind.replace("O", "U")


@pytest.mark.parametrize("split", ["train", "samples"])
@pytest.mark.parametrize(("count", "message"), [(0, "is empty"), (4, "k = 5 is more than .* 4")])
def test_too_few_training_points_are_an_error_even_with_no_samples(split, count, message):
    random, train = np.random.default_rng(0), np.zeros((count, 2))
    with pytest.raises(InputError, match=message):
        Merging().run([compare(random, train, np.zeros(count), train[:0], 5, n, 3, split) for n in range(3)])


@pytest.mark.parametrize("k", [0, -1, 2.5, "3", True])
def test_k_is_a_positive_whole_number(k):
    with pytest.raises(ValueError, match="whole number"):
        Compare(k)


def test_wrong_streams_are_errors():
    random, points = np.random.default_rng(0), np.zeros((4, 2))
    with pytest.raises(InputError, match="exactly one of the streams"):
        compare(random, points, np.zeros(4), points, 1, 0, 2, split="neither")
    with pytest.raises(InputError, match='route = "labeled"'):
        Merging().run([compare(random, points, np.zeros(4), points, 1, 0, 2, "train")])
    with pytest.raises(InputError, match='after = "train"'):
        Compare(1).process("samples", Block("file", 1, np.arange(4), points))
    with pytest.raises(InputError, match="labeled = true"):
        Compare(1).process("train", Block("file", 1, np.arange(4), points))
    with pytest.raises(InputError, match="filters:Points"):
        Compare(1).process("train", points[0])
