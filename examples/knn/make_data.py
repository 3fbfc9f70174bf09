"""Makes synthetic inputs for kNN: train.h5 and samples.h5. With no options, the ones in data/."""

import argparse
from pathlib import Path

import h5py
import numpy as np

BLOCK_VALUES = 1 << 22


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "data")
    parser.add_argument("--train", type=int, default=4000, help="training points")
    parser.add_argument("--samples", type=int, default=10000)
    parser.add_argument("--dimensions", type=int, default=2)
    parser.add_argument("--centres", type=int, default=10, help="one for each label")
    parser.add_argument("--spread", type=float, default=1.0, help="around centres that lie within ±10")
    parser.add_argument("--uniform", action="store_true", help="points fill the box, and labels are random")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    random = np.random.default_rng(options.seed)
    centres = random.uniform(-10, 10, (options.centres, options.dimensions))
    options.folder.mkdir(parents=True, exist_ok=True)
    step = max(1, BLOCK_VALUES // options.dimensions)
    for name, count in ("train", options.train), ("samples", options.samples):
        with h5py.File(options.folder / f"{name}.h5", "w") as file:
            file.attrs["description"] = "Synthetic points, made by examples/knn/make_data.py"
            points = file.create_dataset("points", (count, options.dimensions), options.dtype)
            labels = file.create_dataset("labels", (count,), "int32") if name == "train" else None
            for first in range(0, count, step):
                classes = random.integers(options.centres, size=min(step, count - first))
                shape = (len(classes), options.dimensions)
                if options.uniform:
                    points[first : first + step] = random.uniform(-10, 10, shape)
                else:
                    points[first : first + step] = random.normal(centres[classes], options.spread)
                if labels is not None:
                    labels[first : first + step] = classes


if __name__ == "__main__":
    main()
