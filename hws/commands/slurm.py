"""Prints a batch script that checkpoints before the time limit and requeues itself until the job is done."""

import os
import re
import shlex
import stat
import sys
import zlib
from contextlib import suppress
from pathlib import Path

from hws.channels.mpi import library
from hws.channels.mpi.launcher import find_mpiexec
from hws.commands.arguments import Parser, positive_float, positive_int
from hws.errors import TopologyError
from hws.launching.launchers import matching_mpiexec
from hws.messages import secrets
from hws.scheduler.plan.cores import usable_cores
from hws.topology.launch import Launch
from hws.topology.load import load_graph

#: Slurm's forms: minutes, M:S, H:M:S, D-H, D-H:M and D-H:M:S.
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")


def main(words: list[str]) -> int:
    arguments = _parser().parse_args(words)
    graph = load_graph(Launch(arguments.file, dict(arguments.set)))

    job = [os.path.abspath(arguments.file), *(f"--set={name}={value}" for name, value in arguments.set)]
    command = [sys.executable, "-m", "hws", *job]
    name = re.sub(r"[^\w.-]+", "-", graph.name)
    directives = {
        "job-name": arguments.job_name or name,
        "nodes": arguments.nodes,
        "ntasks-per-node": arguments.ranks_per_node or len(usable_cores()),
        "time": arguments.time,
        "partition": arguments.partition,
        "account": arguments.account,
    }
    limit = _seconds(arguments.time)
    if not arguments.no_checkpoint:
        # Slurm may signal up to a minute early, and a run must have time left to work in.
        warning = arguments.warning or max(1, min(120, limit // 5))
        if warning >= limit:
            raise TopologyError(f"--warning {warning}: leaves no time within --time {arguments.time}")
        directives |= {"signal": f"B:USR1@{warning}", "requeue": True, "open-mode": "append"}
        # The same job finds its checkpoint when it is submitted again, and a job with other params does not.
        default = f".hws/checkpoints/{name}-{zlib.crc32(os.fsencode(shlex.join(job))):08x}"
        command += [f"--checkpoint={arguments.checkpoint or default}", "--requeue"]
        if arguments.checkpoint_every:
            command.append(f"--checkpoint-every={arguments.checkpoint_every}")
    if arguments.run_dir:
        command.append(f"--run-dir={arguments.run_dir}")
    lines = ["#!/bin/bash", *(_directive(key, value) for key, value in directives.items() if value is not None)]
    launcher, settings = _launcher(arguments.launcher)
    lines += ["", f"cd {shlex.quote(str(Path.cwd()))} || exit"]
    lines += [f"export {variable}={shlex.quote(value)}" for variable, value in settings.items()]
    lines += ["# exec, so that the warning reaches the launcher.", f"exec {launcher} {shlex.join(command)}"]
    script = "\n".join(lines)
    if secrets.hide(script) != script:
        _keep_output_private()
    print(script)
    return 0


def _keep_output_private() -> None:
    """The job needs its secrets, so the script has them."""
    with suppress(OSError):  # It is someone else's file, or none.
        if stat.S_ISREG(mode := os.fstat(sys.stdout.fileno()).st_mode):
            os.fchmod(sys.stdout.fileno(), mode & 0o700)


def _parser() -> Parser:
    parser = Parser("slurm", __doc__)
    parser.add_topology()
    parser.add_argument("--nodes", type=positive_int, required=True, metavar="N")
    ranks = ("--ranks-per-node", "--ntasks-per-node")
    parser.add_argument(*ranks, type=positive_int, metavar="N", help="default: this machine's cores")
    parser.add_argument("--time", default="1:00:00", help="the limit of one run, as for sbatch (default: 1:00:00)")
    parser.add_argument("--warning", type=positive_int, metavar="SECONDS", help="checkpoint this long before the limit")
    parser.add_argument("--launcher", choices=("mpiexec", "srun"), help="default: the one that suits the library")
    for option in ("partition", "account", "job-name"):
        parser.add_argument(f"--{option}", metavar="NAME")
    parser.add_argument("--checkpoint", metavar="DIR", help="default: in .hws/checkpoints")
    parser.add_argument("--checkpoint-every", type=positive_float, metavar="SECONDS")
    parser.add_argument("--no-checkpoint", action="store_true", help="run once, to the end or the limit")
    parser.add_argument("--run-dir", metavar="DIR")
    return parser


def _launcher(name: str | None) -> tuple[str, dict[str, str]]:
    """Its command, and the variables that it needs."""
    try:
        vendor, mpiexec = library.load().vendor, matching_mpiexec()
    except TopologyError:
        if name == "srun":
            raise
        vendor, mpiexec = "", find_mpiexec()  # The script may be for nodes that have what this machine lacks.
    # Cray has no mpiexec under Slurm, and Intel's does not promise to pass the warning on.
    prefers_srun = vendor in (library.CRAY_MPICH, library.INTEL_MPI) or (vendor and not mpiexec)
    if name == "srun" or (name is None and prefers_srun):
        return f"srun --kill-on-bad-exit --mpi={library.srun_plugin(vendor)}", library.srun_settings(vendor)
    return f'{shlex.quote(mpiexec or "mpiexec")} -n "$SLURM_NTASKS"', {}


def _directive(key: str, value: object) -> str:
    """sbatch reads these itself. It knows quotes and backslashes, but a directive is one line."""
    if value is True:
        return f"#SBATCH --{key}"
    if not str(value).isprintable():
        raise TopologyError(f"--{key}: {value!r} cannot stand in a batch script")
    escaped = re.sub(r'(["\\])', r"\\\1", str(value))
    return f"#SBATCH --{key}={escaped}" if re.fullmatch(r"[\w.:@-]+", escaped) else f'#SBATCH --{key}="{escaped}"'


def _seconds(time: str) -> int:
    match = _TIME.fullmatch(time)
    if not match:
        raise TopologyError(f'--time: "{time}" is not a time such as 90, 1:30:00 or 2-12')
    days, first, second, third = (int(part or 0) for part in match.groups())
    if match[1] is None and match[4] is None:  # Minutes, or M:S.
        return 60 * first + second
    return ((24 * days + first) * 60 + second) * 60 + third
