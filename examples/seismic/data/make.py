"""Writes stations.h5: synthetic noise that passes four stations, which each add noise of their own."""

from pathlib import Path

import h5py
import numpy as np

DELAYS = {"A": 0, "B": 12, "C": 31, "D": 57}
SAMPLES = 6144

random = np.random.default_rng(7)
wave = np.convolve(random.normal(size=SAMPLES), np.hanning(7), "same")
with h5py.File(Path(__file__).with_name("stations.h5"), "w") as file:
    file.attrs["note"] = "synthetic"
    for station, delay in DELAYS.items():
        file[station] = (100 * (np.roll(wave, delay) + random.normal(size=SAMPLES))).astype(np.int16)
