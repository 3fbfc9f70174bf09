"""The output of `partition_by`: a folder for each value, as in out/day=1/, with a file from each instance.

An instance groups its rows until all have come, and then writes one file at a time, so any number of partitions takes
a few descriptors. The files wait in a hidden folder until the commit. Their names tell them from anyone else's, and
so the commit can remove those of an earlier run. A folder with other data is refused, since a reader would take it for
a part of the table. What is there is listed under a lock, so that of two jobs the later replaces all of the other's.
"""

from __future__ import annotations

import os
import re
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hws.errors import InputError
from hws.io.columns.records import Unfit
from hws.io.files import folders, hive, urls
from hws.io.writing.format import ColumnFormat
from hws.io.writing.hints import Hints
from hws.io.writing.output import Output, names_in_folder, notify
from hws.io.writing.strategy import OutputStrategy, PlainOutput
from hws.io.writing.writer import FileWriter
from hws.support import exit_cleanup, owners, staging

_PARTITION = r"/[^/]*=[^/]*"
_LONGEST_NAME = 255
_COMMIT_TRIES = 100
_LABEL = "hws-commit"
PATIENCE_SECONDS = 600.0


class PartitionFacts(NamedTuple):
    """What the instances tell each other before the commit."""

    #: The different schemas of one instance's files, or None if it had no rows.
    schemas: list[Any] | None
    #: From instance 0: the files that an earlier run has left.
    earlier: list[str]


class PartitionedOutput(OutputStrategy):
    gains_from_instances = True

    def __init__(self, writer: FileWriter, **context: Any) -> None:
        super().__init__(writer, **context)
        assert writer.partition_by and writer.part_extension
        self._names, self._extension = writer.partition_by, writer.part_extension
        self._columns = writer.columns if isinstance(writer, ColumnFormat) else None
        self._root = writer.path.rstrip("/") or "/"
        self._is_remote = urls.is_url(writer.path)
        self._parts: dict[str, PlainOutput] = {}
        self._earlier: list[str] = []
        self._empty_batch: Any = None
        self._groups: Any = None
        self._waiting_folder = ""
        self._lock = CommitLock(self._root, writer.storage)
        extensions = "parquet|pq" if self._extension == ".parquet" else re.escape(self._extension[1:])
        #: Matches the paths below the root that a reader would take for a part of the table.
        self._table_files = rf"(?s:{_PARTITION}/.*|/{hive.OWN_PART.pattern}|/.*\.(?i:{extensions})(\.\w+)?)"

    def files(self) -> list[str]:
        """Those that the commit will replace or remove. Refuses what would otherwise fail only after the work."""
        if not self._is_remote and os.path.exists(self._root) and not os.path.isdir(self._root):
            raise InputError(f"{self._root}: is a file, but `partition_by` writes a folder")
        Output(self._path_in([]), self.writer.storage).check()
        return list(dict.fromkeys([self._path_in([]), *self._find_earlier()]))

    def claimed_paths(self) -> list[str]:
        return [re.escape(os.path.realpath(self._root)) + self._table_files]

    def start(self) -> None:
        from hws.io.writing.grouping import RowGroups

        folder = None
        if not self._is_remote:
            folder = os.path.realpath(self._root)
            while not os.path.isdir(folder):
                folder = os.path.dirname(folder)
            if self.instance == 0:  # An earlier run may have come before the output's folder was there.
                staging.sweep(folder)
                staging.sweep(os.path.dirname(folder))
        self._waiting_folder = staging.new_folder(folder)
        self._groups = RowGroups(self._names, self._columns, folder)

    def _take(self, rows: Any) -> None:
        if len(rows):
            self._groups.add(rows)
        else:
            self._empty_batch = rows

    def save_state(self) -> dict[str, Any]:
        return {"groups": self._groups.progress(), "empty_batch": self._empty_batch}

    def restore_state(self, state: dict[str, Any]) -> None:
        self._groups.restore_progress(state["groups"])
        self._empty_batch = state["empty_batch"]

    def finish(self) -> None:
        for key, values, chunks in self._groups.take():
            partition = list(map(hive.folder_name, self._names, key))
            if len(longest := max(partition, key=len)) > _LONGEST_NAME:
                raise Unfit(f"the folder name {longest[:60]}... is over {_LONGEST_NAME} bytes; see `partition_by`")
            self._write_part(partition, values, chunks)
        self._awaits_schemas = bool(self.upstream)
        if not self._awaits_schemas:  # It is not in a job, so it is the only instance.
            self._close([self.written_schema()])

    def written_schema(self) -> PartitionFacts:
        schemas: list[Any] = []
        for part in self._parts.values():
            if (schema := part.written_schema()) is not None and schema not in schemas:
                schemas.append(schema)
        if self.instance == 0 and self.instances > 1:  # The others need its list to commit.
            self._take_folder()
        return PartitionFacts(schemas if self._parts else None, self._earlier)

    def _close(self, everyone: Sequence[PartitionFacts]) -> None:
        self._earlier = [path for facts in everyone for path in facts.earlier]
        if self.instance > 0:
            self._lock.join()
        elif all(facts.schemas is None for facts in everyone):
            self._write_part([], {}, [] if self._empty_batch is None else [self._empty_batch])  # It keeps the columns.
        schemas = [schema for facts in everyone for schema in facts.schemas or ()]
        for part in self._parts.values():
            part.settle(schemas)

    def commit(self) -> None:
        if not self._lock.is_held:
            self._take_folder()
        for part in self._parts.values():
            _commit(part.writer.output)
        for path in self._earlier:
            number = int(hive.OWN_PART.findall(path)[-1])
            if number % self.instances == self.instance and path not in self._parts:
                self._remove(path)
        self.discard()  # Nothing is left but the lock and the waiting folder.

    def discard(self) -> None:
        self._lock.release()
        self._groups = None
        for part in self._parts.values():
            part.discard()
        shutil.rmtree(self._waiting_folder, ignore_errors=True)

    def _take_folder(self) -> None:
        self._lock.acquire()
        self._earlier = self._find_earlier()

    def _path_in(self, partition: list[str]) -> str:
        return "/".join([self._root, *partition, f"hws-part-{self.instance}{self._extension}"])

    def _write_part(self, partition: list[str], values: Mapping[str, Any], chunks: Iterable[Any]) -> None:
        """`values` are those that the folders name, which the rows lack."""
        output = Output(self._path_in(partition), self.writer.storage)
        output.scratch_folder = self._waiting_folder  # Its own folder is made only by the commit.
        options = {"columns": [name for name in self._columns if name not in values] or None} if self._columns else {}
        part = self._parts[output.path] = self._one_file(output, **options)
        part.upstream = self.upstream or Hints  # So it waits for the other parts' schemas, outside a job too.
        if values and isinstance(part.writer, ColumnFormat):
            part.writer.note_partition(values)
        part.start()
        for chunk in chunks:
            part.send_batch(chunk)
        part.finish()

    def _find_earlier(self) -> list[str]:
        """The files of an earlier run. Raises if the folder holds other data."""
        earlier = []
        for path in self._files_inside():
            if re.fullmatch(rf"({_PARTITION})*/{hive.OWN_PART.pattern}", path):
                earlier.append(self._root + path)
            elif re.fullmatch(self._table_files, path) and not any(map(_is_no_data, path.split("/"))):
                raise InputError(
                    f"{Output(self._root + path, None)}: this file is not from an earlier run, and would be read as "
                    "a part of the table that `partition_by` writes; remove it, or name another folder"
                )
        return earlier

    def _files_inside(self) -> Iterator[str]:
        """Their paths below the root, each with a slash first."""
        if self._is_remote:
            with urls.file_system(self._root, self.writer.storage) as (system, root):
                system.invalidate_cache()
                found = system.find(root, detail=True)
            # Some tools mark a folder in a bucket by an empty object of its name.
            wanted = (path for path, about in found.items() if about["size"] or hive.OWN_PART.search(path))
            yield from (path.removeprefix(root) for path in wanted)
            return
        for folder, subfolders, names in os.walk(self._root):
            subfolders[:] = [name for name in subfolders if not _is_no_data(name)]
            yield from (f"{folder.removeprefix(self._root)}/{name}" for name in names)

    def _remove(self, path: str) -> None:
        """With the local folders that this leaves empty. The `rmdir` of some remote clients removes full ones too."""
        with suppress(FileNotFoundError):
            Output(path, self.writer.storage).remove()
        with suppress(OSError):
            while not self._is_remote and (path := os.path.dirname(path)) != self._root:
                os.rmdir(path)


def _commit(output: Output) -> None:
    for _ in range(0 if output.is_remote else _COMMIT_TRIES):
        # Another instance may remove the folder in between, as one that an earlier run has left empty.
        with suppress(FileNotFoundError, FileExistsError):
            os.makedirs(os.path.dirname(output.target), exist_ok=True)
            output.commit()
            return
    output.commit()


def _is_no_data(name: str) -> bool:
    return folders.is_unlisted(name) or folders.is_bookkeeping(name)


class CommitLock:
    """Lets one job at a time change the files of a folder, on file systems and stores that have no locks.

    A job holds it while any of its instances has a ticket, a hidden empty file, in the folder. The first instance puts
    down its ticket and then looks for those of other jobs. Of two jobs that do so, at least one sees the other, takes
    its ticket back and tries again later. The other instances add theirs only while the first one's is there.
    """

    def __init__(self, folder: str, storage: urls.Storage) -> None:
        self._folder, self._storage = folder, storage
        self._name = staging.new_name(_LABEL)
        self._ticket = Output(f"{folder}/{self._name}", storage)
        self.is_held = False

    def acquire(self) -> None:
        """For the first instance."""
        deadline, has_waited = time.monotonic() + PATIENCE_SECONDS, False
        self.join()
        while other := self._other_ticket():
            self.release()
            if time.monotonic() >= deadline:
                raise InputError(f"{other}: another job is writing this folder; if none is, remove this file")
            if not has_waited:
                notify(f"waiting for the job that has left {other}")
            has_waited = True
            time.sleep(0.05 + secrets.randbelow(500) / 1000)  # Not by `random`, whose state is the user's.
            self.join()

    def join(self) -> None:
        """For the other instances, once the first has acquired the lock."""
        if not self._ticket.is_remote:
            exit_cleanup.remove_at_exit(self._ticket.path)
        self._ticket.make_folder()
        self._ticket.close()
        self._ticket.commit()
        self.is_held = True

    def release(self) -> None:
        if self.is_held:
            self.is_held = False
            with suppress(OSError, InputError):  # It counts for nothing once this process has ended.
                self._ticket.remove()

    def _other_ticket(self) -> Output | None:
        for name in names_in_folder(self._folder, self._storage):
            if name.startswith(f".{_LABEL}.") and name != self._name and (owner := staging.owner_of(name)):
                ticket = Output(os.path.join(self._folder, name), self._storage)
                if not owners.has_ended(owner):
                    return ticket
                with suppress(OSError, InputError):  # Another job may be removing it too.
                    ticket.remove()
        return None
