"""Scientists' files: a measurement on many FITS frames."""

import csv
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import DATA, PEER_PYTHON, ROOT, Contender, Options, hws, race

PEERS = Path(__file__).parent / "peers.py"
FRAMES = ROOT / "examples" / "frames"


def measure(options: Options) -> None:
    count = max(10, round(3000 * options.scale))
    folder = _made(FRAMES, f"synthetic-frames-{count}", frames=count, corrupt=6, pixels=512)
    contenders = [
        Contender("hws", hws(FRAMES / "topology.py", input=folder), _rows, warm_up=True),
        Contender("multiprocessing.Pool", [PEER_PYTHON, PEERS, "frames", folder], _rows),
    ]
    race(f"{count:,} FITS frames", contenders, options)


def _made(example: Path, name: str, **sizes: object) -> Path:
    folder, draft = DATA / name, DATA / f"{name}.tmp"
    if not folder.exists():
        words = [f"--{option}={value}" for option, value in sizes.items()]
        subprocess.run([sys.executable, example / "make_data.py", draft, *words], check=True)
        draft.rename(folder)
        os.sync()
    return folder


def _rows(folder: Path) -> list[list[str]]:
    with open(folder / "frames.csv", newline="") as file:
        return sorted(csv.reader(file))
