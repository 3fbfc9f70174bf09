"""Copies an example into a folder, where it runs as it is."""

import shlex
import shutil
from itertools import takewhile
from pathlib import Path

import hws
from hws.commands.arguments import Parser
from hws.errors import TopologyError, suggest

_MAIN_FILES = ("topology.toml", "workflow.py", "topology.py")


def main(words: list[str]) -> int:
    examples = find_examples()
    parser = Parser("new", __doc__, f"examples: {', '.join(examples)}")
    parser.add_argument("folder", type=Path, metavar="DIR", help="it is made if need be; no file is overwritten")
    parser.add_argument("--example", default="wordcount", metavar="NAME", help="default: wordcount")
    arguments = parser.parse_args(words)
    if arguments.example not in examples:
        raise TopologyError(f'unknown example "{arguments.example}"; {suggest(arguments.example, examples)}')
    example, folder = examples[arguments.example], arguments.folder
    _copy(example, folder)
    print(f"Copied the example {example.name} to {folder}.")
    if name := next((name for name in _MAIN_FILES if (example / name).exists()), None):
        lines = (example / name).read_text(encoding="utf-8").splitlines()
        for comment in takewhile(lambda line: line.startswith("#"), lines):
            print(comment[2:])
        print(f"Run it:\n  cd {shlex.quote(str(folder))}\n  hws {name}\n  mpiexec -n 2 hws {name}")
    return 0


def find_examples() -> dict[str, Path]:
    """A wheel has them inside the package, and a checkout beside it."""
    package = Path(hws.__file__).parent
    root = package / "examples" if (package / "examples").is_dir() else package.parent / "examples"
    return {path.name: path for path in sorted(root.glob("[!._]*")) if path.is_dir()}


def _copy(example: Path, folder: Path) -> None:
    found = (path.relative_to(example) for path in sorted(example.rglob("*")) if path.is_file())
    names = [name for name in found if not any(part == "__pycache__" or part.startswith(".") for part in name.parts)]
    try:
        for name in names:
            if (folder / name).exists() or (folder / name).is_symlink():
                raise TopologyError(f"{folder / name} is already there; choose another folder")
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # Without its mode, since an installation may be read-only.
            shutil.copyfile(example / name, folder / name)
    except OSError as error:
        raise TopologyError(f"cannot write {error.filename}: {error.strerror}") from None
