"""The short text that ends a run."""

import json
import shlex
from pathlib import Path
from typing import Any

from hws.report.failures import describe_failures
from hws.report.usage import find_bottleneck, share
from hws.report.wording import duration, plural, printable, size

_MAX_STREAMS = 8
_ENDINGS = {"done": "done in", "stopped": "stopped with a checkpoint after", "failed": "failed after"}


def summarise(counters: dict[str, Any], run_dir: Path | None) -> str:
    """Whole lines of text. A workflow's own summary replaces the list of streams, which its author never named."""
    ending = _ENDINGS[counters["status"]]
    if counters["status"] == "stopped" and not counters["checkpoints"]:
        ending = "stopped after"
    if counters["resumed"]:
        ending = f"resumed and {ending}"
    ranks = len(counters["ranks"])
    lines = _workflow_lines(run_dir) or _stream_lines(counters["streams"])
    lines += [f"{name}: {text}" for name, text in counters.get("cuts", {}).items()]
    lines += describe_failures(counters)
    if slowest := find_bottleneck(counters):
        working = f"worked {duration(slowest.longest)} ({share(slowest.longest, counters['seconds']):.0%} of the run)"
        lines.append(f"busiest: {slowest.name}[{slowest.busiest['instance']}], which {working}")
    if run_dir:
        folder = run_dir.relative_to(Path.cwd()) if run_dir.is_relative_to(Path.cwd()) else run_dir
        lines.append(f"for more: hws report {shlex.quote(str(folder))}")
    first = f"hws: {counters['name']} {ending} {counters['seconds']:.2f} s on {plural(ranks, 'rank')}"
    return "".join(f"{printable(line)}\n" for line in [first, *(f"  {line}" for line in lines)])


def _workflow_lines(run_dir: Path | None) -> list[str]:
    if run_dir is None or not (file := run_dir / "workflow.json").exists():
        return []
    return json.loads(file.read_bytes())["summary"].splitlines()


def _stream_lines(streams: dict[str, dict[str, Any]]) -> list[str]:
    largest = sorted(streams, key=lambda name: -streams[name]["records"])[:_MAX_STREAMS]
    lines = [f"{name}: {_volume(stream)}" for name, stream in streams.items() if name in largest]
    if others := len(streams) - len(lines):
        lines.append(f"and {plural(others, 'smaller stream')}")
    return lines


def _volume(stream: dict[str, Any]) -> str:
    text = plural(stream["records"], "record")
    if stream["bytes"]:
        text += f", {size(stream['bytes'])}"
    return f"{text} by {', '.join(stream['transports'])}" if stream["transports"] else text
