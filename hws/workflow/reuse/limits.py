"""Takes the fingerprints of a workflow's programs, and says for the plan what limits their reuse."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from hws.topology.launch import Launch
from hws.workflow.model.definition import Definition
from hws.workflow.model.params import Params
from hws.workflow.model.program import ProgramFingerprint
from hws.workflow.reuse import abilities, needs, store, watching
from hws.workflow.reuse.path_kinds import PathKinds


def fingerprint_all(
    definition: Definition, here: Path, params: Params, launch: Launch
) -> tuple[dict[str, ProgramFingerprint], list[str]]:
    assert launch.checkpoint
    path_kinds = PathKinds(here, launch, definition.saved_paths())
    at_loading = needs.interpret(watching.end_loading(), path_kinds, None, {os.path.abspath(launch.file)})
    loaded = [path for kind, path in at_loading.own if kind == needs.FILE and not path.endswith(".py")]
    has_old_results = any(map(store.is_unwatched, store.list_segments(launch.checkpoint)))
    fingerprints, reasons = {}, []
    for name, program in definition.programs.items():
        fingerprints[name] = found = program.fingerprint(here, params)
        reasons += [f"{name} {limit}" for limit in _limits(found, has_old_results)]
        if loaded and (libraries := abilities.loaded_caching_libraries(found)):
            found.named += loaded
            reasons.append(f"{name} depends on the files read while loading, which {libraries[0]} may have kept")
    return fingerprints, reasons


def _limits(program: ProgramFingerprint, has_old_results: bool) -> Iterator[str]:
    if program.opaque:
        yield f"is never reused: it refers to {program.opaque[0]}"
    elif not abilities.is_transparent(program):
        if obstacle := watching.watcher().obstacle:
            yield f"is never reused: {watching.why_unseen(obstacle)}"
        else:
            yield "runs again if the environment changes, as hws cannot see which variables it reads"
        if has_old_results:
            yield (
                "runs again where hws 0.1 stored its result, without watching what it read, "
                "if it names a variable, looks for files, or could have read a file that is newer"
            )
