"""Judges the results of hws 0.1, whose needs hold only the files that Python opened or that were named.

That is all there is to a transparent function. Any other result is reused only if its code names no variable
and looks for no file, and if no file that it could have read is newer than the run that made it: none in the
working directory, beside the workflow, or in a folder that its code or its tuple names.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from hws.workflow.fingerprints import files
from hws.workflow.model.program import ProgramFingerprint
from hws.workflow.reuse import abilities
from hws.workflow.reuse.needs import FILE, Needs, PathKinds

#: The files of a copy get their times one after another.
_COPY_NANOSECONDS = 2 * 10**9
_PATH = re.compile(r"(?<![\w.$)}/])(?:\.\./|/|~/)[\w.+~@/-]+")
_SCRIPT_LOOKS_FOR_FILES = re.compile(
    r"(\[|\btest|!) +-[defrsLx] |\b(exists|is_?file|is_?dir|glob|list\.?(dir|files))\b|\b(ls|find) |[/ ]\*\.\w|/\*"
)
_SHELL_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
_ASSIGNED = re.compile(r"\b(\w+)=|\bfor +(\w+) +in\b|\bread +([\w -]+)")
_LOOKS_UP_VARIABLE = re.compile(r"\b(?:environ|getenv|ENV|ENVIRON)\b(?:\W+get\b)?\W*(\w*)")
_GIVEN_BY_HWS = {"HWS_SEED", "PWD", "NF"}


class UnwatchedResults:
    def __init__(
        self, program: ProgramFingerprint, path_kinds: PathKinds, segments: list[str], covered: set[str]
    ) -> None:
        """`covered` are the files of code, which count by their content."""
        self.program = program
        self.path_kinds = path_kinds
        self.segments = segments
        self.covered = covered
        self.is_transparent = abilities.is_transparent(program)
        #: Nothing shows what a variable was, or that a file has been removed.
        self.cannot_be_checked = _names_variables(program) or _looks_for_files(program)
        self.ends: dict[str, tuple[int, bool]] = {}
        #: By folder, its files with their times, newest first.
        self.times: dict[str, list[tuple[int, str]] | None] = {}

    def holds(self, segment: str, needs: Needs, texts: set[str]) -> bool:
        """`needs` hold already. `texts` are those of the tuple."""
        known = {path for kind, path in needs if kind == FILE}
        # A file elsewhere may be the one that a relative path led to before the workflow was copied.
        if self.is_transparent and all(
            path.startswith((*self.path_kinds.homes, self.path_kinds.work)) for path in known
        ):
            return True
        if self.cannot_be_checked:
            return False
        known |= {*self.program.named, *map(os.path.abspath, texts)}  # One that is no need was taken for a log.
        ended, is_copy = self._end_of_run(segment)
        for folder in self._folders | set(self._folders_named(texts)):
            if (times := self._times_in(folder)) is None:
                return False
            for time, path in times:
                if time <= ended and not is_copy:
                    break
                is_newer = not is_copy or time > ended + _COPY_NANOSECONDS
                if path not in known and (is_newer or self._is_hinted_at(os.path.relpath(path, folder), texts)):
                    return False
        return True

    @cached_property
    def _folders(self) -> set[str]:
        texts = [*self.program.strings, *_PATH.findall(self.program.text), *self.program.named]
        return {self.path_kinds.cwd, self.path_kinds.here, *self._folders_named(texts)}

    @cached_property
    def _words(self) -> str:
        return re.sub(r"(in|out)put\.csv", "", "\n".join([self.program.text, *self.program.strings]))

    def _folders_named(self, texts: Iterable[str]) -> Iterator[str]:
        for text in texts:
            if text.startswith(("/", "../", "~/")) and "\0" not in text:
                path = os.path.abspath(os.path.expanduser(text))
                folder = path if os.path.isdir(path) else os.path.dirname(path)
                is_covered = f"{folder}/".startswith((*self.path_kinds.homes, self.path_kinds.work))
                if not (
                    is_covered
                    or folder == "/"
                    or self.path_kinds.is_ignored(folder)
                    or self.path_kinds.is_installed(folder)
                ):
                    yield folder

    def _is_hinted_at(self, name: str, texts: set[str]) -> bool:
        """A copy's times say nothing of what happened before it, so any file counts whose name could be meant."""
        words = "\n".join([self._words, *texts])
        first, is_folder, _ = name.partition("/")
        stem, ending = (first, "") if is_folder else os.path.splitext(first)
        is_spelled = re.search(rf"""(?m)(^|[/"']){re.escape(stem)}($|[/"'.])|\s{re.escape(stem)}/""", words)
        return bool(is_spelled or (ending and ending in words))

    def _end_of_run(self, segment: str) -> tuple[int, bool]:
        """When the last rank of its run stored a result, and whether that is only the time of a copy."""
        if segment not in self.ends:
            ended = _time_of(segment)
            made = _time_of(os.path.join(os.path.dirname(segment), "format.json"))
            is_copy = made > _begin_of(segment)
            if not is_copy:
                ended = max([ended, *(_time_of(other) for other in self.segments if _begin_of(other) <= ended)])
            self.ends[segment] = ended, is_copy
        return self.ends[segment]

    def _times_in(self, folder: str) -> list[tuple[int, str]] | None:
        """None if it has too many files."""
        if folder not in self.times:
            found = []
            for parent, folders, names in os.walk(folder, followlinks=True):
                folders[:] = [name for name in folders if self._may_be_input(f"{parent}/{name}")]
                paths = [f"{parent}/{name}" for name in names]
                found += [(_time_of(path), path) for path in paths if self._may_be_input(path)]
                if len(found) > files.MOST_FILES_IN_FOLDER:
                    self.times[folder] = None
                    break
            else:
                self.times[folder] = sorted((entry for entry in found if entry[0]), reverse=True)
        return self.times[folder]

    def _may_be_input(self, path: str) -> bool:
        path_kinds = self.path_kinds
        is_software = path_kinds.is_installed(path) or path.endswith("/.git") or os.path.exists(f"{path}/pyvenv.cfg")
        return not (is_software or path in self.covered or path_kinds.is_output(path))


def _looks_for_files(program: ProgramFingerprint) -> bool:
    return not program.names.isdisjoint(abilities.LOOKS_FOR_FILES) or bool(_SCRIPT_LOOKS_FOR_FILES.search(program.text))


def _names_variables(program: ProgramFingerprint) -> bool:
    """Whether its own code plainly reads the environment."""
    assigned = {name for found in _ASSIGNED.findall(program.text) for name in " ".join(found).split()}
    read = set(_LOOKS_UP_VARIABLE.findall(program.text))
    read |= {name for name in _SHELL_VARIABLE.findall(program.text) if name.isupper()} - assigned
    return bool(read - _GIVEN_BY_HWS) or not program.names.isdisjoint(abilities.READS_ENVIRONMENT)


def _begin_of(segment: str) -> int:
    return int(os.path.basename(segment).partition("-")[0])


def _time_of(path: str) -> int:
    """`mv` and `cp -p` keep a file's time of writing, but not its time of change."""
    stamp = files.stamp(path)
    return max(stamp[1:3]) if stamp else 0
