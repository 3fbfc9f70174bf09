"""Sorts paths by whose they are: hws's own, the machine's, installed software's or the user's."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from hws.support import user_code
from hws.topology.launch import Launch
from hws.workflow.reuse import store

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


class PathKinds:
    def __init__(self, here: Path, launch: Launch, saves: Iterable[str]) -> None:
        assert launch.checkpoint
        self.cwd = os.getcwd()
        self.here = os.path.abspath(here)
        #: The folders that a relative path may start from.
        self.homes = (f"{self.cwd.rstrip('/')}/", f"{self.here.rstrip('/')}/")
        self.work = os.path.abspath(store.work_folder(launch.checkpoint)) + "/"
        folders = [os.path.abspath(folder) for folder in (launch.checkpoint, launch.run_dir) if folder]
        # A run directory may be the user's own folder too.
        self.own = tuple(f"{folder}/" for folder in _with_real(folders) if not self.surrounds(folder))
        self.saves = _with_real(map(os.path.abspath, saves))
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

    def inputs_among(self, folder: str, names: Iterable[str]) -> list[str]:
        """The names in a folder, less those that a run of hws adds."""
        folder = folder.rstrip("/")
        if self.surrounds(folder) or any(output.startswith(f"{folder}/") for output in self.outputs):
            return sorted(name for name in names if not self.is_output(f"{folder}/{name}"))
        return sorted(name for name in names if not _LEFT_BY_JOBS.fullmatch(name))


def _is_run_dir(path: str) -> bool:
    return os.path.exists(f"{path}/topology.json") and any(
        os.path.exists(f"{path}/{name}") for name in ("counters.json", "workflow.json", "error.txt")
    )


def _with_real(paths: Iterable[str]) -> set[str]:
    return {form for path in paths for form in (path, os.path.realpath(path))}
