"""A result's needs: the facts that must still be true for it to be reused, and how they follow from the paths used.

Paths are first sorted by whose they are: hws's own, the machine's, installed software's or the user's.
"""

from __future__ import annotations

import os
import re
import stat
import sys
from collections.abc import Iterable
from typing import Any

from hws.objects import digests, user_code
from hws.topology.launch import Launch
from hws.workflow.fingerprints import files
from hws.workflow.model import Definition
from hws.workflow.reuse import tracer
from hws.workflow.reuse.tracer import Status
from hws.workflow.reuse.watching import PathUse

#: These paths differ from node to node and from job to job, and hold no data.
_MACHINE = re.compile(
    r"/(proc|sys|dev(?!/shm/)|(var/)?run(?!/(media|user/\d+/\w+)/)|var/(lib/sss|db/nscd|cache/(nscd|fontconfig)))(/|$)"
    r"|/etc/(ld\.so\.|(host|hosts|hostname|resolv|nsswitch|gai|passwd|group|machine-id|mtab)(\.conf)?$)"
)
#: The folder of an activation.
_IN_WORK = re.compile(r"/work/[\w-]+/[^/]*-[0-9a-f]{10}(/|$)")
_SYSTEM = ("/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/")
#: What running a job leaves in a folder: caches, Slurm's logs, and outputs that are not finished.
_LEFT_BY_JOBS = re.compile(r"\.hws|__pycache__|nohup\.out|slurm-[\d_]+\.(out|err)|\..*\.[0-9a-f]{12}\.tmp")
#: The numbers are stored. KIND is what a path leads to, if anything, and STATUS adds its size and time.
#: PLACE is the working directory with the workflow's folder. SHARED names a set of needs in the store. CREATED is
#: a file that the call made since it was missing, and then read: it must be missing again, or as the call left it.
#: SUBMISSION is the token of the one that made the result, and whether the call was watched.
FILE, EXISTS, LISTING, PARAM, SEED, KIND, STATUS, NAMES, PLACE, ENVIRONMENT, SHARED, CREATED, SUBMISSION = range(13)

#: By kind and name, the value that it had.
Needs = dict[tuple[int, str], Any]

_CHANGED = "changed while it was read"


class PathKinds:
    def __init__(self, definition: Definition, launch: Launch) -> None:
        assert launch.checkpoint
        self.cwd = os.getcwd()
        #: The folders that a relative path may start from.
        self.homes = (f"{self.cwd.rstrip('/')}/", f"{os.path.abspath(definition.here).rstrip('/')}/")
        self.work = f"{os.path.abspath(launch.checkpoint)}/work/"
        folders = [os.path.abspath(folder) for folder in (launch.checkpoint, launch.run_dir) if folder]
        # A run directory may be the user's own folder too.
        self.own = tuple(f"{folder}/" for folder in _with_real(folders) if not self.surrounds(folder))
        self.saves = _with_real(os.path.abspath(save.path) for save in definition.saves if save.path)
        self.outputs = self.saves | _with_real(folders)
        #: Slurm may give each job its own temporary folder.
        self.temporary = os.path.abspath(os.environ.get("TMPDIR", "/tmp")) + "/"
        self.libraries = tuple(f"{path}/" for path in _with_real(user_code.LIBRARY_FOLDERS))
        self.software = (*_SYSTEM, *(f"{prefix}/" for prefix in _with_real([sys.prefix, sys.base_prefix])))

    def surrounds(self, path: str) -> bool:
        """Whether it is a folder that holds the workflow, or the working directory."""
        return any(home.startswith(f"{path.rstrip('/')}/") for home in self.homes)

    def is_own(self, path: str) -> bool:
        """Whether it is hws's bookkeeping. What lies in the folders of activations is not, and can be an input."""
        return (f"{path}/".startswith(self.own) or "/.hws/" in path) and not _IN_WORK.search(path)

    def is_ignored(self, path: str) -> bool:
        is_left_by_job = "/__pycache__/" in path or _LEFT_BY_JOBS.fullmatch(os.path.basename(path))
        return bool(is_left_by_job or _MACHINE.match(path) or self.is_own(path))

    def is_installed(self, path: str) -> bool:
        path += "/"
        return path.startswith(self.libraries) or (path.startswith(self.software) and not path.startswith(self.homes))

    def is_output(self, path: str) -> bool:
        """Whether this run or an earlier one made it, or it is a folder that holds nothing else."""
        if path in self.outputs or _LEFT_BY_JOBS.fullmatch(os.path.basename(path)):
            return True
        if not os.path.isdir(path):
            return False
        if _is_run_dir(path):
            return True
        leads_to_output = any(output.startswith(f"{path}/") for output in self.outputs)
        return leads_to_output and all(self.is_output(f"{path}/{name}") for name in os.listdir(path))

    def digest_names(self, folder: str, names: Iterable[str]) -> str:
        """Of the names in a folder, less those that a run of hws adds."""
        folder = folder.rstrip("/")
        if self.surrounds(folder) or any(output.startswith(f"{folder}/") for output in self.outputs):
            names = (name for name in names if not self.is_output(f"{folder}/{name}"))
        return digests.of_text(repr(sorted(name for name in names if not _LEFT_BY_JOBS.fullmatch(name))))


def _is_run_dir(path: str) -> bool:
    return os.path.exists(f"{path}/topology.json") and any(
        os.path.exists(f"{path}/{name}") for name in ("counters.json", "workflow.json", "error.txt")
    )


def _with_real(paths: Iterable[str]) -> set[str]:
    return {form for path in paths for form in (path, os.path.realpath(path))}


def of_path(kind: int, path: str, path_kinds: PathKinds) -> Any:
    """The value that a need on a path has now."""
    if kind in (FILE, CREATED):
        return files.digest(path)
    if kind == LISTING:
        return files.listing(path)
    if kind == NAMES:
        try:
            return path_kinds.digest_names(path, os.listdir(path))
        except OSError:
            return None
    status = tracer.status_of(path, files.UNWATCHED)
    return bool(status and status.kind) if kind == EXISTS else _of_status(kind, status)


class Reads:
    """What one call took from the file system."""

    def __init__(self, records: list[PathUse], path_kinds: PathKinds, folder: str | None, covered: set[str]) -> None:
        """`folder` is the activation's own, and `covered` are files that count in another way."""
        self.path_kinds = path_kinds
        self.folders = (f"{folder}/", f"{os.path.realpath(folder)}/") if folder and records else ()
        self.covered = covered
        #: Needs on the user's files, and on installed software.
        self.own: Needs = {}
        self.installed: Needs = {}
        #: Files that it wrote and did not read first.
        self.outputs: set[str] = set()
        #: Why the call may have read more than this, if so.
        self.unseen: str | None = None
        #: The paths that were read, and those that were tested, each with its status when it was first found.
        self.opened: dict[str, Status | None] = {}
        self.tested: dict[tuple[int, str], Status | None] = {}
        self.written: set[str] = set()
        #: The files that were opened to write with their content kept, each with its size then.
        self.appended: dict[str, int] = {}
        #: The paths that were found missing before any write, and those of them that were then made and read.
        self.missed: set[str] = set()
        self.read_back: set[str] = set()
        self.made_folders: set[str] = set()
        self.listed: dict[str, list[str]] = {}
        for use, path, detail in records:
            if use == tracer.UNSEEN:
                self.unseen = path
            elif use == tracer.LIST:
                self.listed.setdefault(path, detail)
            else:
                self._note(use, path, detail[0], detail[1] and Status(*detail[1]))
        self._settle_appended()
        self._add_created()
        self._add_files()
        self._add_tests()
        for path, names in self.listed.items():
            if self._counts(path) and not f"{path}/".startswith(path_kinds.libraries):
                self._add(NAMES, path, path_kinds.digest_names(path, names))

    def _note(self, use: int, path: str, real: str, status: Status | None) -> None:
        if use == tracer.MAKE_FOLDER:
            # Only scratch counts as an output with all that is in it. Users may put inputs into any other folder.
            is_scratch = f"{os.path.dirname(path)}/" == self.path_kinds.temporary or not files.stamp(path)
            (self.outputs if is_scratch else self.made_folders).add(path)
            return
        if use != tracer.WRITE and not status and not self._is_output(path):
            self.missed.add(path)
        if use in (tracer.READ, tracer.UPDATE) and path in self.missed and (status or use == tracer.UPDATE):
            self.read_back.add(path)
        elif use == tracer.WRITE:
            self.read_back.discard(path)
        elif use == tracer.APPEND and not status:
            self.appended.setdefault(path, 0)
        if use == tracer.WRITE or (use in (tracer.UPDATE, tracer.APPEND) and not status):
            self.written |= {path, real}
            self.outputs |= {path, real} - self.opened.keys()
            return
        if f"{path}/".startswith(self.folders) or self._is_output(path):
            path, status = real, status and status._replace(link=None)  # A link of its own may lead to an input.
        if use == tracer.APPEND and status:
            self.written |= {path, real}
            self.appended.setdefault(path, status.size)
        elif use not in (tracer.READ, tracer.UPDATE):
            need = STATUS if use == tracer.STAT else KIND, path
            self.tested[need] = self.tested.get(need) or status  # A call may wait for a file to appear.
        elif not self._is_output(real):
            self.opened.setdefault(path, status)
            if use == tracer.UPDATE:
                self.written.add(path)

    def _settle_appended(self) -> None:
        """Such a file is an input if it was read, or was only touched and then measured. Otherwise it is a log."""
        for path, size in self.appended.items():
            measured, now = self.tested.get((STATUS, path)), files.stamp(path)
            if measured and now and now[0] == size:
                self.read_back |= {path} & self.missed
                self.opened.setdefault(path, measured)
            elif path not in self.opened:
                self.outputs.add(path)

    def _add_created(self) -> None:
        for path in self.read_back & self.outputs:
            if not (f"{path}/".startswith(self.folders) or self.path_kinds.is_ignored(path)):
                self._add(CREATED, path, files.digest(path))

    def _add_files(self) -> None:
        for path, before in self.opened.items():
            if not (before and before.kind == stat.S_IFREG):
                self.tested.setdefault((KIND, path), before)
                if before and before.kind == stat.S_IFIFO and self._counts(path):
                    self.unseen = f"it read the pipe {path}"
            elif self._counts(path) and self.path_kinds.is_installed(path):
                self._add(STATUS, path, _of_status(STATUS, before))
            elif self._counts(path):
                # One that the call itself changed must stay as it was left.
                digest = files.digest(path)
                is_steady = path in self.written or before[2:] == files.stamp(path)
                self._add(FILE, path, digest if is_steady else _CHANGED)

    def _add_tests(self) -> None:
        # Libraries ask for the size of what they read. Its content decides then, and not its time.
        read = {status[2:] for status in self.opened.values() if status}
        for (kind, path), status in self.tested.items():
            if f"{path}/".startswith(self.folders):
                self._add_missed(path, status)
            elif not self._counts(path) or path in self.made_folders or self._is_made_by_runs(path, status):
                continue
            elif kind == STATUS and status and path.endswith(".py") and not self.path_kinds.is_installed(path):
                self._add(FILE, path, files.digest(path))  # Python reads its compiled form.
            elif status and (status[2:] in read or path in self.written):
                self._add(KIND, path, _of_status(KIND, status))
            else:
                self._add(kind, path, _of_status(kind, status))

    def _is_made_by_runs(self, path: str, status: Status | None) -> bool:
        """Whether it is a saved file, a folder of outputs, or a folder that every run has."""
        if status and status.kind == stat.S_IFDIR:
            kinds = self.path_kinds
            return kinds.surrounds(path) or kinds.temporary.startswith(f"{path}/") or kinds.is_output(path)
        return path in self.path_kinds.saves

    def _add_missed(self, path: str, status: Status | None) -> None:
        """A program finds a relative path in its folder only if the workflow has such a file."""
        name = next(path[len(folder) :] for folder in self.folders if f"{path}/".startswith(folder))
        if not status and name and not self._is_output(path):
            for outside in (home + name for home in self.path_kinds.homes):
                if self._counts(outside) and not self.path_kinds.is_output(outside):
                    self._add(KIND, outside, of_path(KIND, outside, self.path_kinds))

    def _add(self, kind: int, path: str, value: Any) -> None:
        (self.installed if self.path_kinds.is_installed(path) else self.own)[kind, path] = value

    def _counts(self, path: str) -> bool:
        is_its_own = f"{path}/".startswith(self.folders) or self._is_output(path)
        return not (is_its_own or path in self.covered or self.path_kinds.is_ignored(path))

    def _is_output(self, path: str) -> bool:
        """Whether the call wrote it, or made a scratch folder that holds it."""
        while path and self.outputs:
            if path in self.outputs:
                return True
            path = path.rpartition("/")[0]
        return False


def _of_status(kind: int, status: Status | None) -> tuple[Any, ...] | None:
    if status is None:
        return None
    return status[:4] if kind == STATUS and status.kind == stat.S_IFREG else status[:2]
