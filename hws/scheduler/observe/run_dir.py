"""The run directory: the resolved topology, logs and counters."""

import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hws.errors import TopologyError
from hws.filter import Filter
from hws.messages import secrets
from hws.objects import user_code
from hws.scheduler.plan.plan import Plan
from hws.support.staging import as_text, write_json
from hws.topology.model import Description, Use

VERSION = 1
_OF_A_FILTER = ("instances", "place", "beside", "cores", "hidden", "carries")


def choose(given: Path | None, file: str) -> Path:
    tag = re.sub(r"[^\w-]+", "-", Path(file).stem)[:40]
    return (given or Path(".hws", "runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{tag}-{os.urandom(3).hex()}")).absolute()


def create(path: Path, plan: Plan, open_mailbox: Callable[[], None]) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
        if (path / "topology.json").exists():  # An earlier run's, and not some folder of the user's.
            for pattern in ("counters.json", "error.txt", "workflow.json", "profiles/*.prof"):
                for stale in path.glob(pattern):
                    stale.unlink()
        write_topology(path, plan)
        open_mailbox()
    except OSError as error:
        raise TopologyError(
            f"cannot write the run directory {path}: {error.strerror}; choose one with --run-dir"
        ) from None


def write_topology(path: Path, plan: Plan) -> None:
    write_json(path / "topology.json", describe(plan))


def describe(plan: Plan) -> dict[str, Any]:
    graph = plan.graph
    return {
        "version": VERSION,
        "name": secrets.hide(graph.name),
        "file": os.path.abspath(graph.file),
        "params": _plain(secrets.shown(graph.params, as_params=True)),
        "workflow": graph.workflow,
        "types": _plain(graph.types),
        "nodes": list(plan.nodes),
        "filters": {
            name: {
                **_plain(graph.filters[name].use),
                "ranks": plan.ranks[name],
                "plain_python": _is_plain_python(graph.filters[name].use),
                **{key: _plain(getattr(graph.filters[name], key)) for key in _OF_A_FILTER},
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


def _is_plain_python(use: Use) -> bool:
    """Whether it is a filter of the user's that takes one record at a time, and is not compiled."""
    takes_many = use.overrides(Filter, "process_records") or use.overrides(Filter, "process_batch")
    return use.overrides(Filter, "process") and not (takes_many or user_code.is_hws_class(use.cls))


def _plain(value: Any) -> Any:
    if isinstance(value, Use):
        return {"use": as_text(value.cls), "options": _plain(_shown_options(value.options))}
    if isinstance(value, Description):
        return _plain(vars(value))
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _shown_options(options: dict[str, Any]) -> dict[str, Any]:
    """Any part of the query of a file's URL may be what grants access to it."""
    if isinstance(path := options.get("path"), str):
        options = {**options, "path": secrets.public_url(path)}
    elif isinstance(path, list):
        options = {**options, "path": [secrets.public_url(str(entry)) for entry in path]}
    return secrets.shown(options)
