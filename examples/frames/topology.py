# Measures each of some synthetic FITS frames, and lists the corrupt ones in bad.jsonl. It needs astropy.
from pathlib import Path

from astropy.io import fits

import hws


def measure(path: Path) -> dict[str, object]:
    image = fits.getdata(path).astype(float)
    return {"frame": path.name, "mean": image.mean(), "noise": image.std(), "peak": image.max()}


topology = hws.Topology("frames", {"input": "${here}/data", "output": "frames.csv"})
frames = topology.files("${input}").map(measure, on_failure="collect", isolate=True)
frames.write("${output}").failures.write("bad.jsonl")
