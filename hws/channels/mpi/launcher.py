"""Tells from the environment whether a launcher started this process, and only then loads MPI."""

import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hws.channels.link import Link
from hws.errors import TopologyError


class _Variables(NamedTuple):
    """The names by which one launcher tells a process its place."""

    launcher: str
    rank: str
    size: str = ""
    size_on_node: str = ""
    first_rank: int = 0


#: Each may run inside those below it. SLURM_NTASKS is left out, as batch shells have it too.
_LAUNCHERS = (
    _Variables("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    _Variables("a PMI launcher (MPICH's mpiexec, or srun --mpi=pmi2)", "PMI_RANK", "PMI_SIZE"),
    _Variables("MVAPICH's launcher", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    _Variables("a PMI launcher", "PMI_ID", size_on_node="MPI_LOCALNRANKS"),
    _Variables("Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    _Variables("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    _Variables("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    _Variables("PALS's mpiexec", "PALS_RANKID", size_on_node="PALS_LOCAL_SIZE"),
    _Variables("aprun", "ALPS_APP_PE"),
    _Variables("a PMIx launcher", "PMIX_RANK"),
)
#: These number a batch shell too, and the daemons of an mpiexec, so they count only alone and past the first task.
_TASK_STARTERS = (
    _Variables("LSF's blaunch", "LSF_PM_TASKID", first_rank=1),
    _Variables("pbsdsh", "PBS_VNODENUM"),
    _Variables("pbsdsh", "PBS_NODENUM"),
)
#: A child process that inherits these takes itself for a rank of the job.
JOB_PREFIXES = (
    "PMI_",
    "PMIX_",
    "OMPI_",
    "PRTE_",
    "HYDRA_",
    "MPI_LOCAL",
    "MV2_COMM_WORLD_",
    "FLUX_TASK_RANK",
    "FLUX_JOB_SIZE",
    "JSM_NAMESPACE_",
    "SLURM_STEP_NUM_TASKS",
    "PALS_",
    "ALPS_APP_PE",
    *(starter.rank for starter in _TASK_STARTERS),
)

_MEND = (
    "use the mpiexec that came with the library, or srun with --mpi=pmi2 for MPICH and --mpi=pmix for Open MPI; "
    "`python -m hws doctor` shows what is loaded"
)


@dataclass(frozen=True)
class Launcher:
    name: str
    rank: int
    #: None if the launcher does not tell it.
    size: int | None
    #: It started at least so many processes.
    least_size: int
    rank_variable: str


def find_launcher() -> Launcher | None:
    """The one that started this process. Variables are inherited, so those of several may be set."""
    found = _launchers_in(os.environ)
    if len(found) > 1:
        found = _innermost(found)
    elif not found:
        starters = (_described(variables, os.environ) for variables in _TASK_STARTERS)
        found = [starter for starter in starters if starter and starter.rank > 0]
    # Where it stays open which is meant, a size of 1 must not let each of several processes run the whole job.
    return min(found, key=lambda launcher: launcher.least_size == 1, default=None)


def _launchers_in(environment: Mapping[str, str]) -> list[Launcher]:
    return [launcher for variables in _LAUNCHERS if (launcher := _described(variables, environment))]


def _described(variables: _Variables, environment: Mapping[str, str]) -> Launcher | None:
    rank, size, size_on_node = (
        int(text) if (text := environment.get(name, "")).isdecimal() else None
        for name in (variables.rank, variables.size, variables.size_on_node)
    )
    if size is None and (rank is None or variables.rank == "SLURM_PROCID"):  # A batch shell has that one too.
        return None
    rank = (rank or 0) - variables.first_rank
    return Launcher(variables.launcher, rank, size, size or max(rank + 1, size_on_node or 1), variables.rank)


def _innermost(launchers: list[Launcher]) -> list[Launcher]:
    """Leaves out those that an ancestor of this process had before the others came."""
    for environment in _ancestors_environments():
        inherited = _launchers_in(environment)
        if later := [launcher for launcher in launchers if launcher not in inherited]:
            return later
    return launchers


def _ancestors_environments() -> Iterator[dict[str, str]]:
    """From the parent upwards, as far as /proc shows them."""
    process = os.getppid()
    while process:
        try:
            with open(f"/proc/{process}/environ", "rb") as environ, open(f"/proc/{process}/stat", "rb") as stat:
                entries = os.fsdecode(environ.read()).split("\0")
                process = int(stat.read().rpartition(b")")[2].split()[1])
        except OSError:
            return
        yield dict(entry.split("=", 1) for entry in entries if "=" in entry)


def has_its_ranks() -> bool:
    """Whether a launcher has started this process. One task of srun does not count: that is how a shell is started."""
    launcher = find_launcher()
    return launcher is not None and not (launcher.size == 1 and os.environ.get("SLURM_STEP_NUM_TASKS") == "1")


def open_link() -> Link:
    launcher = find_launcher()
    if launcher is None or launcher.size == 1:
        return Link()
    try:
        _start_mpi(launcher)
    except TopologyError as error:
        raise said_once(str(error)) from None
    from hws.channels.mpi.link import MpiLink

    return MpiLink()


def said_once(message: str) -> TopologyError:
    """With no MPI to agree by, the first rank speaks, and the others must not end the job before it has."""
    launcher = find_launcher()
    if launcher and launcher.rank:
        time.sleep(1)
        if launcher.size:  # Or else the first rank may not know that it has company.
            return TopologyError("")
    return TopologyError(message)


def library_vendor() -> tuple[str, tuple[int, ...]]:
    """Loads the MPI library without starting it."""
    try:
        import mpi4py

        mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        problem = f"MPI cannot be loaded ({str(error).splitlines()[0]})"
        raise TopologyError(f"{problem}; load your cluster's MPI module, or install hws[mpich]") from None
    return MPI.get_vendor()


def find_mpiexec() -> str | None:
    """The environment's own comes first, whether or not it is active."""
    return shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or shutil.which("mpiexec")


def srun_plugin(vendor: str) -> str:
    return "pmix" if vendor == "Open MPI" else "pmi2"


def _start_mpi(launcher: Launcher) -> None:
    _fit_to_node()
    if launcher.rank_variable != "PMI_RANK" and os.environ.get("PMI_SIZE") == "1":
        for name in ("PMI_SIZE", "PMI_RANK", "PMI_FD"):  # Of an outer launcher, which MPICH would try to reach.
            os.environ.pop(name, None)
    vendor, version = library_vendor()
    from mpi4py import MPI

    # Some pairs crash instead of starting alone. Open MPI 5 speaks only PMIx, and MPICH only if built for it.
    offers_pmix, build = "PMIX_RANK" in os.environ, MPI.Get_library_version().lower()
    hopeless = vendor == "Open MPI" and version >= (5,) and not offers_pmix
    offers_pmi = "PMI_RANK" in os.environ or "PMI_ID" in os.environ
    hopeless |= "mpich configure" in build and "pmix" not in build and offers_pmix and not offers_pmi
    if not (hopeless or MPI.Is_initialized()):
        MPI.Init_thread()
    if hopeless or MPI.COMM_WORLD.size < launcher.least_size:
        raise _mismatch(launcher, f"{vendor} {version[0]}")
    # With no size to compare, the sign of a library that started on its own is that no launcher numbered the program.
    if MPI.COMM_WORLD.size == 1 and MPI.COMM_WORLD.Get_attr(MPI.APPNUM) is None:
        raise _mismatch(launcher, f"{vendor} {version[0]}")


def _mismatch(launcher: Launcher, library: str) -> TopologyError:
    if launcher.size:
        problem = f"{launcher.name} started {launcher.size} processes, and {library} cannot join them; {_MEND}"
    else:
        problem = (
            f"{launcher.name} started this process as rank {launcher.rank}, and {library} cannot reach any others; "
            f"{_MEND}. If each process is to run a job of its own, unset {launcher.rank_variable}"
        )
    return TopologyError(f"the launcher does not match the MPI library: {problem}")


def _fit_to_node() -> None:
    """Settings that MPI reads as it starts. The user's own stand."""
    neighbours = int(os.environ.get("MPI_LOCALNRANKS") or os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") or 1)
    if neighbours > (os.cpu_count() or 1):
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")  # Or MPICH's start-up spins for seconds.
    if not os.path.isdir("/dev/shm"):
        return
    # MPI takes some 5 MiB of it for each rank without looking, and crashes if they are not there.
    shm = shutil.disk_usage("/dev/shm")
    if shm.free < neighbours * (16 << 20):
        os.environ.setdefault("UCX_TLS", "^posix")
    # A node's ranks must agree on this one, so it goes by the size, which does not change under them.
    if shm.total < neighbours * (2 << 20):
        os.environ.setdefault("MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_NUM_CELLS", "4")
