"""kNN by a peer: `peers.py NAME FOLDER K`, into labels.h5. Samples go in blocks, which is faster than all at once."""

import sys
from collections.abc import Callable

import h5py
import numpy as np

CORES = 2
BLOCK = 100_000

Classify = Callable[[np.ndarray], np.ndarray]


def vote(neighbours: np.ndarray) -> np.ndarray:
    """Of each row of labels the commonest, and of equals the smallest."""
    classes = neighbours.max() + 1
    slots = neighbours + classes * np.arange(len(neighbours))[:, None]
    return np.bincount(slots.ravel(), minlength=classes * len(neighbours)).reshape(-1, classes).argmax(axis=1)


def by_blocks(samples: np.ndarray, classify: Classify) -> np.ndarray:
    return np.concatenate([classify(samples[first : first + BLOCK]) for first in range(0, len(samples), BLOCK)])


def scipy_tree(train: np.ndarray, labels: np.ndarray, samples: np.ndarray, k: int) -> np.ndarray:
    from scipy.spatial import cKDTree

    tree = cKDTree(train)
    return by_blocks(samples, lambda block: vote(labels[tree.query(block, k, workers=CORES)[1]]))


def scikit_learn(train: np.ndarray, labels: np.ndarray, samples: np.ndarray, k: int) -> np.ndarray:
    from sklearn.neighbors import KNeighborsClassifier

    model = KNeighborsClassifier(k, n_jobs=CORES).fit(train, labels)
    return by_blocks(samples, lambda block: vote(labels[model.kneighbors(block, return_distance=False)]))


def faiss_flat(train: np.ndarray, labels: np.ndarray, samples: np.ndarray, k: int) -> np.ndarray:
    import faiss

    faiss.omp_set_num_threads(CORES)
    index = faiss.IndexFlatL2(train.shape[1])
    index.add(train)
    return by_blocks(samples, lambda block: vote(labels[index.search(block, k)[1]]))


if __name__ == "__main__":
    with h5py.File(f"{sys.argv[2]}/train.h5") as known, h5py.File(f"{sys.argv[2]}/samples.h5") as unknown:
        result = globals()[sys.argv[1]](known["points"][:], known["labels"][:], unknown["points"][:], int(sys.argv[3]))
    with h5py.File("labels.h5", "w") as output:
        output["labels"] = result.astype(np.int32)
