"""An activation's folder, as a program in another process finds it and leaves it. No two attempts share one.

A value that a program copies from input.csv to output.csv comes back as it was. The engine's CSV reader could not know
the input, and would cost more than a small program's whole run. Numbers are read as C's printf, Fortran, NumPy, R or
Python writes them.
"""

from __future__ import annotations

import csv
import datetime
import io
import json
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from pickle import dumps
from typing import Any

from hws import batches
from hws.errors import InputError
from hws.workflow.model import FILTER, SPLIT_MAP, Activation, Activity, Outcome, Row, Schema

INPUT, OUTPUT, STDOUT, STDERR = OWN_FILES = "input.csv", "output.csv", "stdout.txt", "stderr.txt"

_LAST_BYTES, _LAST_LINES = 2000, 12
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_TRUTH = {"true": True, "false": False}
#: 007 is a code, and no number.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
#: With no point it has one digit before its exponent, or a sign in it, since 12e34 is more likely a hash.
_FLOAT = re.compile(
    r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eEdDqQ][-+]?[0-9]+)?|[0-9][eE][0-9]{1,3}|(0|[1-9][0-9]*)[eEdD][-+][0-9]+)"
)
#: Fortran leaves out the letter before an exponent of three digits.
_LETTERLESS = re.compile(r"([-+]?[0-9]?\.[0-9]+)([-+][1-3][0-9][0-9])")
_HEXADECIMAL = re.compile(r"[-+]?0[xX][0-9a-fA-F](\.[0-9a-fA-F]*)?[pP][-+][0-9]{1,4}")
_NOT_FINITE = re.compile(r"([-+]?(inf|Inf|INF|infinity|Infinity|INFINITY|nan|NaN|NAN))(\(\w*\))?")
_NUMPY_REPR = re.compile(r"np\.(?:u?int|float)[0-9]+\((.*)\)")
_EXPONENT_LETTERS = str.maketrans("dDqQ", "eeee")


def prepare(activation: Activation, rows: Sequence[Row]) -> str:
    folder, names = activation.make_folder(), columns_of(rows)
    lines = [_line(names), *(_line([row.get(name) for name in names]) for row in rows)]
    data = memoryview("".join(lines).encode(errors="surrogateescape"))
    file = os.open(f"{folder}/{INPUT}", os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        while data:
            data = data[os.write(file, data) :]
    finally:
        os.close(file)
    for text in {value for row in rows for value in row.values() if type(value) is str}:
        # A bare word is more likely a value than the folder of that name.
        if os.path.exists(text) if "/" in text else "." in text and os.path.isfile(text):
            _link(folder, os.path.normpath(text))
    return folder


def outcome(
    activity: Activity, activation: Activation, rows: Sequence[Row], texts: Sequence[int] | None = None
) -> Outcome:
    """`texts` are the positions of the columns of text, if the program can tell."""
    operator, folder = activity.operator, activation.make_folder()
    try:
        outputs = read_output(folder, rows, activity.columns or {}, texts)
    except InputError as error:
        raise failure(str(error), folder) from None
    if operator == FILTER:
        return outputs is None or (bool(outputs) and not _is_false_answer(outputs[0], rows[0]))
    if outputs is None:
        outputs = [activation.row]
    if len(outputs) != 1 and operator != SPLIT_MAP:
        raise failure(f"{OUTPUT} has {len(outputs)} rows below its header, and a {operator} gives one", folder)
    return list(map(dumps, outputs))


def failure(problem: str, folder: str, *other_logs: str) -> InputError:
    """With the end of what the program printed."""
    logs = (f"{folder}/{STDERR}", *other_logs, f"{folder}/{STDOUT}")
    if words := next(filter(None, map(_tail, logs)), ""):
        problem += f"; its last words:{words}"
    return InputError(f"{problem}\n  its folder is {folder}")


def _link(folder: str, path: str) -> None:
    """Makes a relative path in a tuple mean to the program what it means to the workflow."""
    if path.partition("/")[0] not in ("", ".", "..", *OWN_FILES):
        with suppress(FileExistsError):
            os.makedirs(os.path.dirname(f"{folder}/{path}"), exist_ok=True)
            os.symlink(os.path.abspath(path), f"{folder}/{path}")


def _is_false_answer(output: Row, given: Row) -> bool:
    """One new column with a false value is an answer, not a tuple."""
    return len(output) == 1 and output.keys() != given.keys() and next(iter(output.values())) in (False, None)


def _tail(path: str) -> str:
    try:
        with open(path, "rb") as log:
            log.seek(max(0, log.seek(0, 2) - _LAST_BYTES))
            lines = log.read().decode(errors="replace").strip().splitlines()
    except FileNotFoundError:
        return ""
    return "".join(f"\n    {line}" for line in lines[-_LAST_LINES:])


def text_of(value: Any) -> str:
    if type(value) is str:
        return value
    if isinstance(value, Path):
        return os.path.abspath(value)
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, list | tuple | dict) or batches.is_array(value):
        return json.dumps(value, ensure_ascii=False, default=lambda item: getattr(item, "tolist", item.__str__)())
    return "" if value is None else str(value)


def columns_of(rows: Sequence[Row]) -> list[str]:
    return list({name: None for row in rows for name in row})


def read_output(folder: str, given: Sequence[Row], types: Schema, texts: Sequence[int] | None) -> list[Row] | None:
    """None if there is no output.csv. `given` is the input, and `texts` the positions of columns of text."""
    try:
        with open(f"{folder}/{OUTPUT}", "rb", buffering=0) as file:
            text = file.readall().decode("utf-8-sig", "surrogateescape")
    except FileNotFoundError:
        return None
    names, *lines = _parse(text) or [[]]
    # R quotes its header, and writes a missing value as NA with no quotes.
    missing = ("", "NA") if text.startswith('"') and '"NA"' not in text else ("",)
    columns = {}
    for at, name in enumerate(_unpadded(names, given)):
        if name or at:  # R and pandas put row numbers first, with no name.
            inputs = [row[name] for row in given if name in row]
            kind = types.get(name) or next((type(value) for value in inputs if value is not None), None)
            if texts is not None and not types.get(name) and (at in texts) != (kind is str):
                kind = str if at in texts else None
            column = _OutputColumn(name, kind, bool(types.get(name)), folder)
            columns[name] = column.values([line[at] for line in lines], inputs, missing)
    return [{name: values[at] for name, values in columns.items()} for at in range(len(lines))]


def _unpadded(names: list[str], given: Sequence[Row]) -> list[str]:
    """Without the blanks that Fortran puts around a name, and the "# " that NumPy puts before the first."""
    plain = [
        name if any(name in row for row in given) else name.removeprefix("# " if at == 0 else "").strip()
        for at, name in enumerate(names)
    ]
    return plain if len(set(plain)) == len(names) else names


def _line(values: Sequence[Any]) -> str:
    cells = map(text_of, values)
    line = ",".join(['"{}"'.format(cell.replace('"', '""')) if _NEEDS_QUOTES.search(cell) else cell for cell in cells])
    return f"{line}\n" if line.strip() else f'"{line}"\n'


def _parse(text: str) -> list[list[str]]:
    if len(text) > csv.field_size_limit():
        csv.field_size_limit(len(text))
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    lines: list[list[str]] = []
    try:
        for line in filter(None, reader):
            if not lines and len(line) == 1 and re.search("[;\t]", line[0]):
                raise csv.Error("its columns must be separated by commas")
            if not lines and len(set(line)) < len(line):
                raise csv.Error(f"two columns have the same name: {line}")
            if lines and len(line) != len(lines[0]):
                raise csv.Error(f"it has {len(line)} values, and the header {len(lines[0])}")
            lines.append(line)
    except csv.Error as error:
        raise InputError(f"{OUTPUT}, line {reader.line_num}: {error}") from None
    return lines


@dataclass(slots=True)
class _OutputColumn:
    """Turns the cells of one column into values. Its `kind` is a hint, unless it is declared."""

    name: str
    kind: Any
    is_declared: bool
    folder: str

    def values(self, cells: list[str], inputs: list[Any], missing: Sequence[str]) -> list[Any]:
        if self.is_declared:
            inputs = [value for value in inputs if isinstance(value, self.kind | None)]
        texts = list(map(text_of, inputs))
        if cells == texts:
            return inputs
        known = {**dict.fromkeys(missing), **dict(zip(texts, inputs, strict=True))}
        known |= self._convert({cell for cell in cells if cell not in known})
        return [known[cell] for cell in cells]

    def _convert(self, cells: set[str]) -> dict[str, Any]:
        """If one cell is text, all are."""
        if not (self.kind and issubclass(self.kind, str | Path)):
            missing = ("", "NA") if self.kind or len(cells) > 1 else ("",)
            try:
                return {cell: None if cell.strip() in missing else self._parse(cell) for cell in cells}
            except ValueError as error:
                if self.is_declared:
                    raise InputError(f'{OUTPUT}: "{self.name}" must be of type {self.kind.__name__}: {error}') from None
            self._refuse_overflow(cells)
        return {cell: self._text(cell) for cell in cells}

    def _refuse_overflow(self, cells: set[str]) -> None:
        """Fortran fills a field with stars if the number does not fit."""
        has_stars = any(set(cell.strip()) == {"*"} for cell in cells)
        if has_stars and (self.kind in (int, float) or any(parse_number(cell.strip()) is not None for cell in cells)):
            remedy = f'widen the program\'s format, or for text declare columns={{"{self.name}": str, ...}}'
            raise InputError(f'{OUTPUT}: "{self.name}" has stars in place of a number; {remedy}')

    def _parse(self, cell: str) -> Any:
        text, kind = cell.strip(), self.kind
        if kind in (datetime.date, datetime.datetime, datetime.time):
            return kind.fromisoformat(text)
        if kind in (list, dict):
            return json.loads(text)
        if isinstance(number := parse_number(text), int):
            if kind is not float:
                return number
            return -0.0 if text == "-0" else float(number)
        if number is not None:  # R writes the integer 100000 as 1e+05, and NumPy 1 as 1.000e+00.
            is_integer = kind is int and (self.is_declared or "e+" in text) and number.is_integer()
            return int(number) if is_integer else number
        if text.lower() in _TRUTH:
            return _TRUTH[text.lower()]
        if self.is_declared and kind in (int, float):
            return kind(text)
        raise ValueError(f"{cell!r:.80} is not")

    def _text(self, cell: str) -> str | Path:
        """The name of a file that the program made becomes its path."""
        path = os.path.join(self.folder, cell)
        if self.is_declared:
            return cell if self.kind is str else Path(path)
        if cell.startswith("/"):
            return Path(cell) if self.kind and issubclass(self.kind, Path) else cell
        return Path(path) if cell.strip("./") and os.path.exists(path) and not os.path.islink(path) else cell


def parse_number(text: str) -> int | float | None:
    """None unless the whole text is a number that Python can hold."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        number = float(text.translate(_EXPONENT_LETTERS))
    elif found := _LETTERLESS.fullmatch(text):
        number = float(f"{found[1]}e{found[2]}")
    elif found := _NOT_FINITE.fullmatch(text):
        return float(found[1])
    elif found := _NUMPY_REPR.fullmatch(text):
        return parse_number(found[1])
    elif _HEXADECIMAL.fullmatch(text):
        try:
            return float.fromhex(text)
        except OverflowError:
            return None
    else:
        return None
    return number if math.isfinite(number) else None
