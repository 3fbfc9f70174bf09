"""Makes data/sky.npy: a synthetic image of noise, with small bright spots."""

from pathlib import Path

import numpy as np

if __name__ == "__main__":
    random = np.random.default_rng(0)
    sky = random.integers(90, 111, (100, 150), np.uint16)
    sky.flat[random.integers(0, sky.size, 25)] = 5000
    (folder := Path(__file__).parent / "data").mkdir(exist_ok=True)
    np.save(folder / "sky.npy", sky)
