"""Runs the benchmarks beside their peers: `python -m benchmarks [GROUP]...`, after `make bench` has set them up."""

import argparse
import compileall
import importlib
import os

from benchmarks.harness import CORES, DATA, HERE, ROOT, Options

#: Each is a package here whose `measure.py` has `measure(options)`.
GROUPS = sorted(path.parent.name for path in HERE.glob("*/measure.py"))

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", metavar="GROUP[:FUNCTION]", default=GROUPS, help=", ".join(GROUPS))
parser.add_argument("--scale", type=float, default=1.0, help="try them on smaller inputs")
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()

DATA.mkdir(exist_ok=True)
# An installed package has its bytecode, as the peers do.
compileall.compile_dir(ROOT / "hws", quiet=1)
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
for group in arguments.groups:
    package, _, function = group.partition(":")
    module = importlib.import_module(f"benchmarks.{package}.measure")
    getattr(module, function or "measure")(Options(arguments.scale, arguments.repeats))
