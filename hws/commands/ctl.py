"""Watches, changes or stops a running job, from any machine that shares its run directory."""

import argparse
import json
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from hws.commands.arguments import Parser, positive_float
from hws.errors import TopologyError
from hws.messages import secrets
from hws.report.run import Run, read_run
from hws.report.wording import plural
from hws.scheduler.control.mailbox import FOLDER, Mailbox
from hws.scheduler.control.watchdog import STACKS_REQUEST, seconds_between_looks
from hws.support.staging import write_json
from hws.topology.documents import read_text
from hws.topology.model import Description

_POLL_SECONDS = 0.05
_STACKS_SECONDS = 15.0


def main(words: list[str]) -> int:
    arguments = _parser().parse_args(words)
    run = read_run(arguments.run_dir)
    if not run.topology["nodes"]:
        raise TopologyError(f"{arguments.run_dir}: the job failed before it began; see error.txt there")
    if arguments.verb == "status":
        status = _status(arguments.run_dir, run)
        print(json.dumps(status, indent=1) if arguments.json else "\n".join(_status_lines(status)))
    elif arguments.verb == "types":
        offers = _offers(run.topology)
        print(json.dumps(offers, indent=1) if arguments.json else "\n".join(_offer_lines(offers)))
    elif arguments.verb == "stacks":
        _print_stacks(arguments.run_dir, len(run.topology["nodes"]))
    else:
        return _change(arguments)
    return 0


def _parser() -> Parser:
    def verb_parser(prog: str, **_: Any) -> Parser:
        return Parser(prog.removeprefix("hws "), None)

    parser = Parser("ctl", __doc__)
    parser.add_argument("run_dir", type=Path, metavar="RUN_DIR")
    verbs = parser.add_subparsers(dest="verb", required=True, parser_class=verb_parser)  # type: ignore[call-overload]
    for verb, text in (("status", "show the graph and its counters"), ("types", "list what ports carry")):
        verbs.add_parser(verb, help=text).add_argument("--json", action="store_true")
    verbs.add_parser("stacks", help="print where every rank is")
    changes = {
        "add": verbs.add_parser("add", help="add the filters and streams of a TOML fragment"),
        "remove": verbs.add_parser("remove", help="drain a filter, finish it and detach it"),
        "rescale": verbs.add_parser("rescale", help="change a filter's number of instances"),
        "stop": verbs.add_parser("stop", help="end the sources, and wait for the job to drain"),
    }
    changes["add"].add_topology()
    for verb in ("remove", "rescale"):
        changes[verb].add_argument("name", metavar="FILTER")
    changes["rescale"].add_argument("instances", metavar="INSTANCES")
    for change in changes.values():
        change.add_argument("--timeout", type=positive_float, default=120.0, metavar="SECONDS", help="default: 120")
    return parser


def _change(arguments: argparse.Namespace) -> int:
    details = {key: value for key, value in vars(arguments).items() if key in ("name", "instances")}
    if arguments.verb == "add":
        file = arguments.file
        details = {"file": os.path.abspath(file), "text": read_text(file), "overrides": dict(arguments.set)}
    mailbox, deadline = Mailbox(arguments.run_dir), time.monotonic() + arguments.timeout
    try:
        if problem := mailbox.ask({"verb": arguments.verb, "arguments": details}, arguments.timeout):
            raise TopologyError(problem)
        while arguments.verb == "stop" and mailbox.is_open():
            if time.monotonic() > deadline:
                raise TimeoutError("the job is still draining")
            time.sleep(_POLL_SECONDS)
    except TimeoutError as error:
        sys.stderr.write(f"hws: no answer within {arguments.timeout:g} s: {error}\n")
        return 1
    if arguments.verb == "stop" and (status := _state(arguments.run_dir, read_run(arguments.run_dir))) != "done":
        sys.stderr.write(f"hws: the job did not drain: its status is {status}\n")
        return 1
    return 0


def _print_stacks(run_dir: Path, ranks: int) -> None:
    """Ranks answer from a thread, so those inside a long call do too, unless it never lets go of the interpreter."""
    folder = run_dir / STACKS_REQUEST
    Mailbox(run_dir).check_access()
    folder.mkdir(exist_ok=True)
    try:
        write_json(folder / "request", os.urandom(8).hex())
        deadline = time.monotonic() + _STACKS_SECONDS + seconds_between_looks(ranks)
        while len(list(folder.glob("*.stack"))) < ranks and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        for rank in range(ranks):
            path = folder / f"{rank}.stack"
            silent = "no answer; SIGUSR2 makes a rank print its stack from compiled code too\n"
            stack = secrets.hide_in_code(path.read_text(encoding="utf-8")) if path.exists() else silent
            print(f"rank {rank}:\n{stack}")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _state(run_dir: Path, run: Run) -> str:
    """A job that was killed could not say so: its counters still have it running, but its mailbox is closed."""
    state = (run.counters or {}).get("status", "running")
    if state == "running" and os.access(run_dir / FOLDER, os.R_OK) and not Mailbox(run_dir).is_open():
        return "killed"
    return state


def _status(run_dir: Path, run: Run) -> dict[str, Any]:
    topology, counters = run.topology, run.counters or {"filters": {}, "streams": {}}
    last_written = (run_dir / "counters.json" if run.counters else run_dir).stat()
    return {
        "name": topology["name"],
        "status": _state(run_dir, run),
        "seconds": counters.get("seconds", 0.0),
        "age_seconds": round(time.time() - last_written.st_mtime, 1),
        "filters": {
            name: {"use": spec["use"], "ranks": spec["ranks"], "instances": counters["filters"].get(name, [])}
            for name, spec in topology["filters"].items()
            if not spec["hidden"]
        },
        "streams": {it["name"]: counters["streams"].get(it["name"], {}) for it in topology["streams"]},
    }


def _status_lines(status: dict[str, Any]) -> list[str]:
    lines = [
        f"{status['name']}: {status['status']}, at {status['seconds']:.1f} s (as of {status['age_seconds']} s ago)"
    ]
    for name, spec in status["filters"].items():
        taken, sent, halted = (
            sum(it[key] for it in spec["instances"]) for key in ("records_in", "records_out", "halted")
        )
        instances = plural(len(spec["ranks"]), "instance")
        lines.append(f"  {name}: {instances} ({halted} halted), {plural(taken, 'record')} in, {sent:,} out")
    for name, stream in status["streams"].items():
        ways = f" by {', '.join(stream['transports'])}" if stream.get("transports") else ""
        lines.append(f"  {name}: {plural(stream.get('records', 0), 'record')}{ways}")
    return lines


def _offers(topology: dict[str, Any]) -> dict[str, Any]:
    filters = topology["filters"].items()
    ports = {f"{name}.{port}": offer for name, spec in filters for port, offer in spec["carries"].items()}
    return {"ports": ports, "types": topology["types"]}


def _offer_lines(offers: dict[str, Any]) -> list[str]:
    lines = [f"{port} carries {Description(**offer)}" for port, offer in offers["ports"].items()]
    offered = {offer["type"] for offer in offers["ports"].values()}
    lines += [f"no port carries {Description(**it)}" for name, it in offers["types"].items() if name not in offered]
    return lines or ["no port says what it carries"]
