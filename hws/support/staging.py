"""Hidden files and folders that must not outlive their process.

`exit_cleanup` removes them, but Slurm's SIGKILL and a node's crash end that process too. So each name tells its owner,
and a later run sweeps away those whose owner is known to have ended.
"""

import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from hws.messages import secrets
from hws.support import exit_cleanup, owners
from hws.support.spill import scratch_folder

_STAGED = re.compile(rf"\..*\.({owners.PATTERN})\.[0-9a-f]{{12}}\.tmp", re.DOTALL)
_LABEL_BYTES = 48
#: A writer of many files does not list their folder for each.
_SWEEP_SECONDS = 10.0
#: Of the text that stands for a value in JSON.
_MOST_SEARCHED, _MOST_SHOWN = 10_000, 200

_swept_at: dict[str, float] = {}


def new_name(label: str) -> str:
    """A name that is swept once this process has ended. What a checkpoint needs must not have such a name."""
    label = os.fsencode(label)[:_LABEL_BYTES].decode(errors="ignore")
    return f".{label}.{owners.own_name()}.{os.urandom(6).hex()}.tmp"


def owner_of(name: str) -> str | None:
    """The process that a name from `new_name` belongs to, as `owners` knows it."""
    return staged[1] if (staged := _STAGED.fullmatch(name)) else None


def new_path(folder: str | None, label: str) -> str:
    """A path for the caller to create, which is removed at exit. None is the scratch folder, which is swept first."""
    if folder is None:
        sweep(folder := scratch_folder())
    path = os.path.join(folder, new_name(label))
    exit_cleanup.remove_at_exit(path)
    return path


def new_folder(parent: str | None = None) -> str:
    """Only its owner can enter it."""
    os.mkdir(path := new_path(parent, "hws"), 0o700)
    return path


@contextmanager
def temporary_folder() -> Iterator[str]:
    """In the scratch folder."""
    path = new_folder()
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def written_whole(
    path: str | os.PathLike[str], *, ending: str = ".tmp", opener: Callable[[str, int], int] | None = None
) -> Iterator[BinaryIO]:
    """A file that takes the path's place once it is closed, so that no reader sees half of it.

    Several processes may write one path at once. A kill leaves the draft, which its folder's owner knows by `ending`.
    """
    draft = os.path.join(os.path.dirname(path), f".hws.{os.urandom(6).hex()}{ending}")
    try:
        with open(draft, "xb", opener=opener) as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.remove(draft)
        raise


def write_json(path: os.PathLike[str], value: Any) -> None:
    """Readers never see half of it."""
    data = json.dumps(value, default=as_text).encode() + b"\n"  # With an indent, it takes five times as long.
    with written_whole(path) as file:
        # ext4 waits for the disk when a file with no blocks yet replaces another.
        with suppress(AttributeError, OSError):
            os.posix_fallocate(file.fileno(), 0, len(data))
        file.write(data)


def as_text(value: Any) -> str:
    """For a value that JSON has no form for."""
    if hasattr(value, "__qualname__"):
        # A method of a built-in class, such as str.split, has no module.
        return f"{getattr(value, '__module__', 'builtins')}:{value.__qualname__}"
    return secrets.hide_in_code(str(value)[:_MOST_SEARCHED])[:_MOST_SHOWN]


def sweep(folder: str | None) -> None:
    """Removes what this user's ended processes have staged there. Of many ranks that share a folder, one calls this."""
    if folder is None or time.monotonic() < _swept_at.get(folder, -_SWEEP_SECONDS) + _SWEEP_SECONDS:
        return
    _swept_at[folder] = time.monotonic()
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if owner := owner_of(entry.name):
                with suppress(OSError):  # Another run may be sweeping too.
                    if entry.stat(follow_symlinks=False).st_uid == os.geteuid() and owners.has_ended(owner):
                        (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.remove)(entry.path)
