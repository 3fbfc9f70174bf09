"""Building a topology in Python, by hand or with flows. Both make the same document that a TOML file holds."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Iterable, Sequence
from typing import Any, overload

from hws import batches
from hws.errors import expect_type
from hws.topology.flows.flow import File, Flow, Path, file_table, source_of
from hws.topology.flows.parts import Given, Items
from hws.topology.flows.steps import Draft, End, Output, Read, callers_line, mistake
from hws.topology.flows.wiring import whole_document


class Topology:
    """Every keyword is a key of the TOML format. A class may stand wherever its name could.

    `ordered=False` lets the rows of flows come out in any order, unless a `sort` has given them one.
    """

    def __init__(self, name: str = "job", params: dict[str, Any] | None = None, *, ordered: bool = True) -> None:
        expect_type("name", name, str, "text")
        expect_type("ordered", ordered, bool, "True or False")
        self._draft = Draft({"name": name, "params": params or {}, "filters": {}, "streams": []}, keeps_order=ordered)

    @property
    def document(self) -> dict[str, Any]:
        """The topology as plain data. With flows it is made anew each time."""
        return whole_document(self._draft) if self._draft.has_flows else self._draft.document

    def note_run(self) -> None:
        """For `hws.run`. From now on, a write to the same path replaces one that the topology has."""
        self._draft.note_run()

    def filter(self, name: str, use: type | str, **keys: Any) -> str:
        """Adds a filter, and returns its name."""
        expect_type("name", name, str, "text")
        if name in self._draft.document["filters"] or name in self._draft.named:
            raise ValueError(f'there already is a filter "{name}"')
        self._draft.document["filters"][name] = {"use": use, **keys}
        return name

    @overload
    def stream(self, source: str) -> Flow: ...
    @overload
    def stream(self, source: str | Flow, to: str, **keys: Any) -> None: ...

    def stream(self, source: str | Flow, to: str | None = None, **keys: Any) -> Flow | None:
        """Joins a filter's port, or a flow, to a filter's port. Without `to`, gives the flow that leaves the port."""
        if to is None:
            if keys or not isinstance(source, str):
                raise mistake('stream() needs `to`, unless it is given only a port, as in stream("split.rejects")')
            name, _, port = source.partition(".")
            return Flow(self._draft, Output(self._draft.named.get(name, name), port or "out"))
        if isinstance(source, Flow):
            self._draft.add_end(End(callers_line(), source_of(source, self._draft), {"to": to, **keys}))
        else:
            self._draft.document["streams"].append({"from": source, "to": to, **keys})
        return None

    @overload
    def read(self, reader: File, to: str, **keys: Any) -> None: ...
    @overload
    def read(self, reader: File, **keys: Any) -> Flow: ...

    def read(self, reader: File, to: str | None = None, **keys: Any) -> Flow | None:
        """Without `to`, gives the flow of what is read, and takes the reader's options as keywords too."""
        if to is None:
            return Flow(self._draft, Read(callers_line(), *file_table(reader, keys)))
        self._draft.document["streams"].append({"read": reader, "to": to, **keys})
        return None

    def write(self, source: str | Flow, writer: File, **keys: Any) -> None:
        if isinstance(source, Flow):
            Flow(self._draft, source_of(source, self._draft)).write(writer, **keys)
        else:
            self._draft.document["streams"].append({"from": source, "write": writer, **keys})

    def files(self, pattern: Path | Sequence[Path], **options: Any) -> Flow:
        """A flow of the `pathlib.Path`s that match. Each goes to whichever instance of the next step is free."""
        return self.read({"use": "files", "path": pattern}, **options)

    def items(self, items: Iterable[Any]) -> Flow:
        """A flow of these records, which are taken now; or of the rows of a table, a data frame or an array."""
        if (batch := batches.as_batch(items)) is not None:
            return self.read(Items, items=Given(batch))
        if isinstance(items, str | bytes | os.PathLike) or not isinstance(items, Iterable):
            raise mistake(f"items() takes records, such as a list, not {items!r:.80}; for a file, write read()")
        if isinstance(items, set | frozenset):  # A checkpoint needs the same order in the next process.
            items = sorted(items, key=repr)
        return self.read(Items, items=Given(items if isinstance(items, range) else list(items)))

    def _repr_svg_(self) -> str | None:
        """The picture, for a notebook."""
        return pkgutil.resolve_name("hws.report.drawing:job_as_svg")(self)
