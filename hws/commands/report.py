"""Writes the report of a run, a failed or unfinished one too, as one HTML file that works offline."""

from pathlib import Path

from hws.commands.arguments import Parser, save
from hws.report.page import render
from hws.report.run import read_run


def main(words: list[str]) -> int:
    parser = Parser("report", __doc__)
    parser.add_argument("run_dir", type=Path, metavar="RUN_DIR", help="as given to --run-dir, or under .hws/runs")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.html", help="default: report.html in RUN_DIR")
    arguments = parser.parse_args(words)
    output = arguments.output or arguments.run_dir / "report.html"
    save(output, render(read_run(arguments.run_dir)))
    print(output)
    return 0
