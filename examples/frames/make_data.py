"""Makes synthetic FITS frames of noise and one star, and spoils a few. With no options, the ones in data/."""

import argparse
from pathlib import Path

import numpy as np
from astropy.io import fits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "data")
    parser.add_argument("--frames", type=int, default=8)
    parser.add_argument("--corrupt", type=int, default=2)
    parser.add_argument("--pixels", type=int, default=24, help="along each side")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    paths = [options.folder / f"frame-{number}.fits" for number in range(options.frames)]
    for path in paths:
        image = random.uniform(100, 200) + 5 * random.standard_normal((options.pixels, options.pixels), np.float32)
        image[tuple(random.integers(options.pixels, size=2))] += random.uniform(500, 5000)
        fits.writeto(path, image, fits.Header({"OBJECT": "synthetic"}), overwrite=True)
    for count, number in enumerate(random.choice(options.frames, options.corrupt, replace=False)):
        whole = paths[number].read_bytes()
        # Half are cut short, and half lose their header.
        paths[number].write_bytes(whole[: len(whole) * 2 // 3] if count % 2 else bytes(80) + whole[80:])


if __name__ == "__main__":
    main()
