# Smooths a synthetic image in tiles, and lists its bright objects. It needs hws[xarray] and SciPy.
from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from xarray import DataArray

import hws

#: The smoothing reaches 8 pixels, and no object is wider than 24.
OVERLAP = {"y": 32, "x": 32}


def smooth(tile: DataArray) -> DataArray:
    return tile.copy(data=ndimage.gaussian_filter(tile.values, 2, output=np.float32))


def objects(tile: DataArray) -> Iterator[dict[str, float]]:
    """An object that several tiles see belongs to the one whose own part has the corner of its box."""
    labels, _ = ndimage.label(tile.values > 150)
    own, values, ys, xs = hws.core(tile), tile.values, tile.y.values, tile.x.values
    (top, bottom), (left, right) = own.y.values[[0, -1]], own.x.values[[0, -1]]
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        y, x = int(ys[box[0].start]), int(xs[box[1].start])
        if top <= y <= bottom and left <= x <= right:
            pixels = values[box][labels[box] == label]
            yield {"y": y, "x": x, "pixels": len(pixels), "peak": float(pixels.max())}


topology = hws.Topology("image", {"input": "${here}/data/sky.npy", "tile": 64})
smoothed = topology.read("${input}", tiles={"y": "${tile}", "x": "${tile}"}, overlap=OVERLAP).map(smooth)
smoothed.write("smooth.zarr")
smoothed.flat_map(objects).write("objects.csv")
