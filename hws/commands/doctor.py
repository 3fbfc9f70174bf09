"""Says which MPI is loaded, whether the launcher matches it, and what the nodes have. Run it alone or launched."""

import os
import platform
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import hws
from hws.channels.link import Link
from hws.channels.mpi import library
from hws.channels.mpi.launcher import find_launcher, open_link
from hws.commands.arguments import Parser
from hws.launching.launchers import matching_mpiexec
from hws.report.wording import plural
from hws.scheduler.plan.cores import usable_cores
from hws.support.spill import SpillFile, scratch_folder, scratch_variable

OK, NOTE, WRONG = "ok", "note", "WRONG"
Finding = tuple[str, str]

_SHM_BYTES_PER_RANK = 32 << 20


def main(words: list[str]) -> int:
    Parser("doctor", __doc__).parse_args(words)
    link = open_link()
    facts = link.gather(_facts(link))
    link.close()
    if not facts:
        return 0
    findings = [(OK, facts[0]["software"]), *_mpi_findings(link), *_node_findings(facts)]
    print("\n".join(f"{verdict:<6}{text}" for verdict, text in findings))
    return int(any(verdict == WRONG for verdict, _ in findings))


def _facts(link: Link) -> dict[str, Any]:
    """What this rank sees of its node."""
    return {
        "node": link.nodes[link.rank],
        "host": socket.gethostname(),
        "cores": usable_cores(),
        "shm": shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else None,
        "scratch": list(_scratch_findings(socket.gethostname())),
        "software": f"hws {hws.__version__} on Python {platform.python_version()} ({sys.executable})",
    }


def _scratch_findings(host: str) -> Iterator[Finding]:
    folder = scratch_folder()
    try:
        with closing(SpillFile()) as trial:
            trial.append(b"trial")
    except hws.InputError as error:
        yield WRONG, f"{host}: {error}"
        return
    yield OK, f"{host}: {shutil.disk_usage(folder).free / 2**30:,.1f} GiB free in the scratch folder, {folder}"
    if _is_in_memory(folder):
        remedy = f"set {scratch_variable()} to a folder on a disk"
        yield NOTE, f"{host}: the scratch folder lies in memory, so what spills there still takes memory; {remedy}"


def _is_in_memory(folder: str) -> bool:
    device = os.stat(folder).st_dev
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        for mount in mounts:
            if mount.split()[2] == b"%d:%d" % (os.major(device), os.minor(device)):
                return mount.partition(b" - ")[2].split()[0] in (b"tmpfs", b"ramfs", b"devtmpfs", b"rootfs")
    return False


def _mpi_findings(link: Link) -> Iterator[Finding]:
    try:
        vendor, version = library.load()
    except hws.TopologyError as error:
        yield WRONG, f"{error}. Until then, jobs run in one process"
        return
    yield OK, f"the MPI library is {vendor} {'.'.join(map(str, version))}"
    if launcher := find_launcher():
        yield OK, f"started by {launcher.name}, which matches: {link.size} ranks are joined"
        return
    if not (mpiexec := matching_mpiexec()):
        yield NOTE, "there is no mpiexec on PATH; use srun, or load your cluster's MPI module"
    else:
        yield _try_launcher(mpiexec, vendor)
    on_path = shutil.which("mpiexec")
    if mpiexec and not (on_path and os.path.samefile(on_path, mpiexec)):
        yield (
            NOTE,
            f"`mpiexec` on PATH is {on_path or 'missing'}; activate the environment, or call that one by its path",
        )
    if shutil.which("srun"):
        yield OK, f"under Slurm, use srun --mpi={library.srun_plugin(vendor)}"
        if vendor == library.INTEL_MPI and "I_MPI_PMI_LIBRARY" not in os.environ:
            path = library.srun_settings(vendor).get("I_MPI_PMI_LIBRARY", "the path of Slurm's libpmi2.so")
            yield NOTE, f"for srun, set I_MPI_PMI_LIBRARY to {path}"


def _try_launcher(mpiexec: str, vendor: str) -> Finding:
    command = [mpiexec, "-n", "2", sys.executable, "-m", "hws", "doctor"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as trial:
        try:
            output = trial.communicate(timeout=60)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            trial.terminate()
            output = "it gave no answer in 60 s"
    if "2 ranks are joined" in output:
        return OK, f"{mpiexec} matches it: two ranks were joined"
    said = " ".join(output.replace("-----", "").split())[:400]
    return WRONG, f"{mpiexec} cannot start two ranks of {vendor}; use the one that came with it. It said: {said}"


def _node_findings(facts: list[dict[str, Any]]) -> Iterator[Finding]:
    for node in sorted({rank["node"] for rank in facts}):
        ranks = [rank for rank in facts if rank["node"] == node]
        first, cores = ranks[0], len(frozenset().union(*(rank["cores"] for rank in ranks)))
        host = first["host"]
        shm = "no /dev/shm" if first["shm"] is None else f"{first['shm'] >> 20:,} MiB free in /dev/shm"
        size = f"{plural(len(ranks), 'rank')} on {plural(cores, 'core')}"
        yield OK, f"{host}: {size}, {shm}"
        yield from first["scratch"]
        if len(ranks) > cores:
            yield NOTE, f"{host} has more ranks than cores; start fewer, or ask Slurm for more with --ntasks-per-node"
        if first["shm"] is not None and first["shm"] < _SHM_BYTES_PER_RANK * len(ranks):
            yield NOTE, f"{host} has a small /dev/shm, which slows jobs; in a container, raise it with --shm-size"
        if first["software"] != facts[0]["software"]:
            yield WRONG, f"{host} has {first['software']}; use one environment on a file system that all nodes share"
