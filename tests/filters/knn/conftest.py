import numpy as np
import pytest


class BruteForce:
    """The definition of the right answer."""

    @staticmethod
    def distances(train, sample):
        with np.errstate(over="ignore"):
            return ((np.ascontiguousarray(train, float) - np.asarray(sample, float)) ** 2).sum(axis=1)

    def nearest(self, train, samples, k):
        return np.array([np.argsort(self.distances(train, sample), kind="stable")[:k] for sample in samples])

    def labels(self, train, labels, samples, k):
        classes, codes = np.unique(labels, return_inverse=True)
        return classes[[np.bincount(codes[row]).argmax() for row in self.nearest(train, samples, k)]].tolist()


@pytest.fixture
def brute():
    return BruteForce()
