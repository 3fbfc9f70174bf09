"""The names of a live output's files, and what becomes of those that an earlier run left."""

from __future__ import annotations

import itertools
import os
import posixpath
import re
import time

from hws.io.files import compression, urls
from hws.io.writing.output import Output, names_in_folder

#: The folder beside the output for the files of earlier runs. It is hidden,
#: so that whoever reads the folder gets this run's files alone.
EARLIER = ".earlier"


class FileSeries:
    """`{part}` is a file's number. Without it the first file is the path itself, and later ones sort after it."""

    def __init__(self, path: str, storage: urls.Storage, rolls: bool) -> None:
        self.path, self.storage, self.rolls = path, storage, rolls
        self.folder = os.path.dirname(path)
        self.is_numbered = "{part}" in path
        if self.is_numbered:
            self.before, _, self.after = path.partition("{part}")
        else:
            end = len(path) - len("".join(compression.extensions(path)))
            self.before, self.after = f"{path[:end]}_", path[end:]

    def output(self, number: int) -> Output:
        path = f"{self.before}{number:05}{self.after}" if number or self.is_numbered else self.path
        return Output(path, self.storage)

    def numbers(self) -> list[int]:
        """The numbers of the files that are there."""
        pattern = re.compile(
            rf"{re.escape(self.before.rpartition('/')[2])}(\d{{5}}|[1-9]\d{{5,}}){re.escape(self.after)}"
        )
        names = names_in_folder(self.folder, self.storage) if self.rolls else []
        found = {int(match[1]) for name in names if (match := pattern.fullmatch(name))}
        return sorted(number for number in found | {0} if self.output(number).exists())

    def set_aside(self) -> str | None:
        """Moves all files out of the way, and says where to."""
        outputs = [self.output(number) for number in self.numbers()]
        moved = [output for output in outputs if output.is_remote or os.path.getsize(output.target)]
        for output in outputs:
            if output in moved:
                self._move(output)
            else:
                os.remove(output.target)
        return posixpath.join(os.path.dirname(moved[0].target), EARLIER) if moved else None

    def set_aside_as(self, number: int) -> list[Output]:
        """The files of this number that `set_aside` has moved, in any run."""
        folder, name = posixpath.split(self.output(number).target)
        places = (f"{folder}/{EARLIER}/{run}/{name}" for run in names_in_folder(f"{folder}/{EARLIER}", self.storage))
        return [output for place in places if (output := Output(place, self.storage)).exists()]

    def _move(self, output: Output) -> None:
        folder, name = posixpath.split(output.target)
        stamp = time.strftime("%Y%m%d-%H%M%S")
        places = (
            Output(f"{folder}/{EARLIER}/{stamp}{'+' * count}/{name}", self.storage) for count in itertools.count()
        )
        place = next(place for place in places if not place.exists())
        if output.is_remote:
            with urls.file_system(output.path, self.storage) as (system, path):
                new_path = posixpath.dirname(path) + place.path.removeprefix(folder)
                urls.make_folder_for(system, new_path)
                system.mv(path, new_path)
        else:
            os.makedirs(os.path.dirname(place.path), exist_ok=True)
            os.rename(output.target, place.path)
