"""What the commands share: parsing their arguments, and writing to `--output`."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from hws.channels.mpi.launcher import said_once
from hws.errors import TopologyError


class Parser(argparse.ArgumentParser):
    """Under a launcher, only the first rank complains."""

    def __init__(self, command: str, description: str | None, epilog: str | None = None) -> None:
        super().__init__(
            prog=f"hws {command}".strip(),
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise said_once(f"{message}; see {self.prog} --help")

    def add_topology(self) -> None:
        self.add_argument("file", metavar="FILE", help="a TOML topology, or a .py file that defines one")
        self.add_pairs("--set", "override one of the topology's params")

    def add_pairs(self, option: str, text: str) -> None:
        self.add_argument(option, type=_pair, action="append", default=[], metavar="NAME=VALUE", help=text)


def positive_int(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def positive_float(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f'"{text}" is not a number above 0')


def save(path: Path, text: str) -> None:
    """Writes a picture or a page where the user asked for it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise TopologyError(f"cannot write {path}: {error.strerror}") from None


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f'"{text}" should be NAME=VALUE')
    return name.strip(), value
