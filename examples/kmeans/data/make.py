"""Writes points.csv: synthetic points around four centres."""

from pathlib import Path

import numpy as np

random = np.random.default_rng(4)
centres = np.array([[0, 0], [6, 1], [2, 7], [9, 8]])
points = centres[random.integers(4, size=400)] + random.normal(scale=1.2, size=(400, 2))
np.savetxt(Path(__file__).with_name("points.csv"), points, "%.3f", ",", header="x,y", comments="")
