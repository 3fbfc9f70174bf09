"""Draws docs/reference/performance.svg from data/results.json. Run it with the peers' Python, which has Matplotlib."""

import json
from pathlib import Path

from matplotlib import pyplot

HERE = Path(__file__).parent
JOBS = (
    "Sum, mean and count of 20M rows by 1M string keys",
    "The ten group-bys of h2o at 10M rows, in a pool",
    "the 90th percentile along time",
    "from maps to time series",
    "k-means, 40 rounds",
    "21-mers of a million reads",
    "Word count, 1 GB",
    "kNN, 2-D, 5 million samples, classes that overlap",
)


def main() -> None:
    results = json.loads((HERE / "data/results.json").read_text())
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "hws", "font.size": 9})
    figure, panels = pyplot.subplots(len(JOBS) // 2, 2, figsize=(13, 6), layout="constrained")
    for job, panel in zip(JOBS, panels.flat, strict=True):
        seconds = {name: timing["seconds"] for name, timing in results[job].items() if name != "hws, cold"}
        names = sorted(seconds, key=seconds.__getitem__, reverse=True)
        colours = ["#1f6feb" if name.startswith("hws") else "#b0b8c0" for name in names]
        bars = panel.barh(names, [seconds[name] for name in names], color=colours, height=0.7)
        panel.bar_label(bars, fmt="%.1f s", padding=3)
        panel.set(xticks=[], xlim=(0, 1.2 * max(seconds.values())), ylim=(len(names) - 4.5, len(names) - 0.5))
        panel.set_title(job, loc="left", fontweight="bold", fontsize=10)
        panel.spines[:].set_visible(False)
        panel.tick_params(length=0)
    figure.savefig(HERE.parent / "docs/reference/performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
