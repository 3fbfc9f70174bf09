"""Goes on with a job that an earlier release began: its manifest, and the engine's part of each instance."""

import functools
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hws.channels.link import Link
from hws.errors import InputError
from hws.messages import secrets
from hws.migrations import classes, reading, states
from hws.objects import stored_names
from hws.scheduler.checkpoint import identity
from hws.scheduler.checkpoint.checkpointer import Checkpointer, Manifest
from hws.scheduler.checkpoint.store import Store
from hws.scheduler.plan.file_scan import FileScan
from hws.scheduler.runtime.task import Task
from hws.scheduler.scopes import random_states
from hws.scheduler.scopes.variables import Values
from hws.scheduler.settings import Checkpoints
from hws.topology.blame import blame
from hws.topology.construct import construct
from hws.topology.model import Graph

_CODE = "the code in "


class OldCheckpointer(Checkpointer):
    """Also for the job's later checkpoints, which carry its queued frames and its journals over as they are."""

    manifest: Manifest
    addresses = stored_names.ADDRESSES | classes.ADDRESSES

    def __init__(self, link: Link, options: Checkpoints, store: Store, stored: Manifest, graph: Graph) -> None:
        states.load_upgrades()
        # The flows of 0.2.0 kept no order. The job goes on so, since its queued rows have no places.
        graph = replace(graph, streams=tuple(replace(stream, keeps_order=None) for stream in graph.streams))
        super().__init__(link, options, store, stored, graph)
        self.version = stored["version"]
        if self.version == 1:
            self.manifest = self._from_version_1(stored)
        if self.version <= 2:
            self.manifest = {**self.manifest, "outputs": {}}  # The upgrade of each writer checks its files.

    def _from_version_1(self, manifest: Manifest) -> Manifest:
        """What it did not record is taken to be unchanged."""
        facts = manifest["topology"]
        return {
            **manifest,
            "names": {},
            "topology": {fact: digest for fact, digest in facts.items() if not fact.startswith(_CODE)},
            "code": {fact.removeprefix(_CODE): digest for fact, digest in facts.items() if fact.startswith(_CODE)},
            "topology_in_depth": {},
            "plans": {},
            "groups": [],
        }

    def _locator(self, names: dict[str, str]) -> Callable[[str], str] | None:
        """Version 1 kept no list of addresses, but each class then had the last part of its lasting name."""
        listed = super()._locator(names) or (lambda address: address)
        by_last_part = {name.partition(".")[2]: address for name, address in self.addresses.items()}

        @functools.cache
        def locate(address: str) -> str:
            if address in names:
                return listed(address)
            if (today := by_last_part.get(address.partition(":")[2].lstrip("_"))) and not _exists(address):
                return today
            return address

        return locate if self.manifest["first_version"] == 1 else listed

    def check_inputs(self, graph: Graph, scan: FileScan) -> None:
        """Version 1 kept a URL's credentials in its name, and did not stamp the files that an HDF5 file links to."""
        if self.version == 1:
            with blame(str(self.store.folder)):
                _refuse_what_began_wrongly(self.manifest, graph, scan)
            inputs = {fact: stamp for fact, stamp in identity.of_inputs(scan).items() if stamp.startswith("linked, ")}
            for fact, stamp in self.manifest["inputs"].items():
                file = fact.removeprefix('the input "')[:-1]
                inputs[f'the input "{secrets.public_url(file)}"'] = stamp
            self.manifest["inputs"] = inputs
        super().check_inputs(graph, scan)
        for use in (stream.read for stream in graph.streams if stream.read and self.version <= 2):
            if issubclass(use.cls, reading.MAY_HAVE_OTHER_ROWS):
                with blame(use.where):
                    reading.refuse_other_rows(construct(use, planned=scan.readers[use.where].planned))

    def check_stored(self, tasks: Sequence[Task]) -> None:
        """Version 1 knew only the files of the job's classes, and those by their base names."""
        if self.version == 1:
            loaded = self.code.look()
            edited = {name: digest for name, digest in self.manifest["code"].items() if digest not in loaded.values()}
            self.manifest["code"] = {path: edited.get(Path(path).name, digest) for path, digest in loaded.items()}
        super().check_stored(tasks)

    def _read_instance(self, blocks: Iterator[bytearray]) -> dict[str, Any]:
        """With the keys that have been added since."""
        saved = super()._read_instance(blocks)
        if state := saved["state"]:
            feeds = {name: {"idle_producers": set(), "schema": None, **it} for name, it in state["feeds"].items()}
            outlets = {
                name: {"gathered": [], "numbering": {}, "satisfied": set(), "unprepared": None, **it}
                for name, it in state["outlets"].items()
            }
            state = {"facts": [], "sent_schemas": {}, **state, "feeds": feeds, "outlets": outlets}
        for name, (lanes, count) in saved["lanes"].items():
            saved["lanes"][name] = (*lanes, {}, None, None)[:6], count  # They had no places.
        return {"classes": ({}, None), **saved, "state": state}

    def _restore_group(self, group: int, members: list[Task]) -> Values:
        """A group had the global generators in common. The likeliest user of each goes on with its stream."""
        loaded = super()._restore_group(group, members)
        for name in (name for holder, name in loaded if holder == random_states.HOLDER):
            for number, task in enumerate(sorted(members, key=lambda task: not _names_generator(task, name))):
                with task.guard:
                    task.scope.randoms.write(name, loaded[random_states.HOLDER, name])
                    task.scope.randoms.branch([name] if number else [])
        return loaded


def _names_generator(task: Task, name: str) -> bool:
    reach = task.scope.scopes.reaches.get(task.spec.name)
    return reach is not None and name in map(random_states.names_by_id().get, random_states.named_by(reach))


def _exists(address: str) -> bool:
    with suppress(ImportError, AttributeError):
        return bool(pkgutil.resolve_name(address))
    return False


def _refuse_what_began_wrongly(manifest: Manifest, graph: Graph, scan: FileScan) -> None:
    started = [name for name, _ in manifest["started"]]
    for stream in graph.streams:
        if not stream.read:
            continue
        # A stream that is routed has had a hidden filter to read for it.
        name = next((it for it in (f"reader of {stream.name}", *stream.filters()) if it in manifest["counts"]), "")
        count = manifest["counts"].get(name, 1)
        if stream.has_implied_route and count > 1 and name in graph.filters:
            raise InputError(f'"{stream.name}" was not split by key, so the totals so far are partial; remove it')
        if 0 < started.count(name) < count and len(scan.readers[stream.read.where].files) > 1:
            raise InputError(
                f'only some instances had begun "{stream.name}", whose files now have another order; remove it'
            )
