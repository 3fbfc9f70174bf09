"""The run directory: the resolved topology, logs and counters."""

import json
import os
import re
import time
from pathlib import Path
from typing import Any

from hws.errors import TopologyError
from hws.scheduler.plan import Plan
from hws.topology.model import Use

VERSION = 1


def choose(given: Path | None, name: str) -> Path:
    tag = re.sub(r"[^\w-]+", "-", name)[:40]
    return (given or Path(".hws", "runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{tag}-{os.urandom(3).hex()}")).absolute()


def create(path: Path, plan: Plan) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
        (path / "counters.json").unlink(missing_ok=True)
        write_json(path / "topology.json", describe(plan))
    except OSError as error:
        raise TopologyError(
            f"cannot write the run directory {path}: {error.strerror}; choose one with --run-dir"
        ) from None


def write_json(path: Path, value: Any) -> None:
    """Readers never see half of it."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(value, indent=1, default=_shown) + "\n", encoding="utf-8")
    partial.replace(path)


def describe(plan: Plan) -> dict[str, Any]:
    graph = plan.graph
    return {
        "version": VERSION,
        "name": graph.name,
        "file": os.path.abspath(graph.file),
        "params": _plain(graph.params),
        "nodes": list(plan.nodes),
        "filters": {
            name: {
                **_plain(graph.filters[name].use),
                "ranks": plan.ranks[name],
                "hidden": graph.filters[name].hidden,
            }
            for name in plan.order
        },
        "streams": [
            {
                **_plain({key: value for key, value in vars(stream.spec).items() if value not in (None, ())}),
                "feedback": stream.feedback,
            }
            for stream in plan.streams
        ],
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Use):
        return {"use": _shown(value.cls), "options": _plain(value.options)}
    if isinstance(value, dict):
        # These hold the credentials of a file system.
        return {str(key): "(not kept)" if key == "storage" else _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _shown(value: Any) -> str:
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    return f"{value!s:.200}"
