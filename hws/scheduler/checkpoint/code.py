"""The user's code that a job has loaded, so that a resume can tell if any of it was edited."""

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from hws.support import digests, user_code

#: In place of the digest of a file that changed between its import and the first look at it.
_UNKNOWN = "edited while the job ran"
_SETTING = " (or what the script sets it to)"


class LoadedCode:
    """Files within the topology's folder are known by their paths from there, so that the folder may be moved."""

    def __init__(self, topology: str) -> None:
        self.folder = Path(topology).resolve().parent
        self.looked_at = time.time_ns()
        self.digests: dict[str, str] = {}
        self.seen: set[str] = set()
        self.module_count = 0

    def look(self) -> dict[str, str]:
        """The digest of every file that was loaded so far, as it was when it was first seen."""
        if len(sys.modules) == self.module_count:
            return self.digests
        self.module_count = len(sys.modules)
        self.digests |= _shipped()
        modules = (module for module in user_code.loaded_modules() if user_code.SHIPPED not in vars(module))
        for file in {str(module.__file__) for module in modules} - self.seen:
            self.seen.add(file)
            path = Path(file).resolve()
            if digest := _digest(path):
                name = str(path.relative_to(self.folder) if path.is_relative_to(self.folder) else path)
                is_edited = self.looked_at < os.stat(path).st_mtime_ns <= time.time_ns()
                self.digests.setdefault(name, _UNKNOWN if is_edited else digest)
        return self.digests

    def note_loading(self) -> None:
        """New instances have just been built, from files that may well be newer than the job."""
        self.looked_at = time.time_ns()
        self.look()

    def changes_since(self, then: Mapping[str, str], *, thoroughly: bool) -> list[str]:
        """New files and, if thorough, edited ones. One that is gone cannot be loaded any more, so it is no change."""
        now = {name: digest for name in then if thoroughly and (digest := _digest(self.folder / name))}
        now |= {name: digest for name, digest in _shipped().items() if thoroughly and name in then}
        new = [name for name, digest in self.look().items() if name not in then and digest not in then.values()]
        new = [name for name in new if not name.endswith(_SETTING)]  # Older checkpoints do not list them.
        # What the earlier run had loaded has shaped the output, whether or not this one loads it again.
        self.digests = now | self.digests
        edited = [name for name in now if now[name] != then[name]]
        return [f"the code in {name} has changed" for name in edited] + [f"the code in {name} is new" for name in new]


def _shipped() -> dict[str, str]:
    """A script's or a notebook's code counts by the functions and classes that the job uses, and not by its file."""
    shipped = getattr(sys.modules["__main__"], user_code.SHIPPED, None)
    if not shipped:
        return {}
    code = {f"{name} (or a value that it uses)": digest for name, digest in shipped.digests.items()}
    return code | {name + _SETTING: digest for name, digest in shipped.settings.items()}


def _digest(path: Path) -> str | None:
    try:
        return digests.of_file(path)
    except OSError:
        return None
