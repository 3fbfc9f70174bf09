"""Tells from the environment whether a launcher started this process, and only then loads MPI."""

import os
import re
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from hws.channels.link import Link
from hws.channels.mpi import library, slurm_pmi
from hws.errors import TopologyError
from hws.support import processes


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
    "SLURM_STEP",
    "PALS_",
    "ALPS_APP_PE",
    *(starter.rank for starter in _TASK_STARTERS),
)

#: Those that `leave_job_environment` has taken out. This process is a rank all the same.
_removed_variables: dict[str, str] = {}
#: Without these, a fork may take pages from under InfiniBand and Slingshot cards, which write to them directly.
_FORK_SETTINGS = ("RDMAV_FORK_SAFE", "CXI_FORK_SAFE", "CXI_FORK_SAFE_HP")

_MEND = (
    "use the mpiexec that came with the library, or srun with --mpi=pmi2 for MPICH and --mpi=pmix for Open MPI; "
    "`python -m hws doctor` shows what is loaded, and what it needs"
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
    environment = _own_environment()
    if _only_inherits_step(environment):
        return None
    found = _launchers_in(environment)
    if len(found) > 1:
        found = _innermost(found)
    elif not found:
        starters = (_described(variables, environment) for variables in _TASK_STARTERS)
        found = [starter for starter in starters if starter and starter.rank > 0]
    # Where it stays open which is meant, a size of 1 must not let each of several processes run the whole job.
    return min(found, key=lambda launcher: launcher.least_size == 1, default=None)


def leave_job_environment() -> None:
    """Once MPI has read them, takes out the variables by which a child would take itself for a rank."""
    if _launchers_in(os.environ) or find_launcher():
        for name in [name for name in os.environ if name.startswith(JOB_PREFIXES)]:
            _removed_variables[name] = os.environ.pop(name)


def _own_environment() -> dict[str, str]:
    return {**_removed_variables, **os.environ}


def _only_inherits_step(environment: Mapping[str, str]) -> bool:
    """Whether this process has the variables of srun's first task, though the step's other tasks never run it.

    So it is for what is typed at the prompt of `srun --pty`, and for a batch job that was submitted from a step.
    """
    if "SLURM_STEP_NUM_TASKS" not in environment or environment.get("SLURM_PROCID") != "0":
        return False
    has_terminal = "SLURM_PTY_PORT" in environment
    if has_terminal and hasattr(sys, "ps1"):  # Python's own prompt.
        return True
    place = (_launchers_in(environment), environment.get("SLURM_STEP_ID"))
    for ancestor in processes.ancestors():
        if re.match(r"slurmstepd: \[\d+\.batch\]", ancestor.title()):
            return True
        inherited = ancestor.environment() or {}
        if (_launchers_in(inherited), inherited.get("SLURM_STEP_ID")) != place:
            break
        if has_terminal and ancestor.ignores(signal.SIGTSTP):  # As a shell does only when it is interactive.
            return True
    return False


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
    for ancestor in processes.ancestors():
        if (environment := ancestor.environment()) is None:
            break
        inherited = _launchers_in(environment)
        if later := [launcher for launcher in launchers if launcher not in inherited]:
            return later
    return launchers


def has_its_ranks() -> bool:
    """Whether a launcher has started this process. One task of srun does not count: that is how a shell is started."""
    launcher = find_launcher()
    return launcher is not None and not (launcher.size == 1 and _own_environment().get("SLURM_STEP_NUM_TASKS") == "1")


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


def find_mpiexec() -> str | None:
    """The environment's own comes first, whether or not it is active."""
    return shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or shutil.which("mpiexec")


def _start_mpi(launcher: Launcher) -> None:
    _fit_to_node()
    for name in _FORK_SETTINGS:
        os.environ.setdefault(name, "1")
    if launcher.rank_variable != "PMI_RANK" and os.environ.get("PMI_SIZE") == "1":
        for name in ("PMI_SIZE", "PMI_RANK", "PMI_FD"):  # Of an outer launcher, which MPICH would try to reach.
            os.environ.pop(name, None)
    vendor, version = library.load()
    from mpi4py import MPI

    if vendor == library.OPEN_MPI and version >= (5,):
        # UCX cannot make the windows of shared memory that hws uses, and says so on every rank.
        os.environ.setdefault("OMPI_MCA_osc", "^ucx")
    environment = _own_environment()

    # Some pairs crash instead of starting alone. Open MPI 5 speaks only PMIx, and MPICH only if built for it.
    offers_pmix, build = "PMIX_RANK" in environment, MPI.Get_library_version().lower()
    hopeless = vendor == library.OPEN_MPI and version >= (5,) and not offers_pmix
    offers_pmi = "PMI_RANK" in environment or "PMI_ID" in environment
    hopeless |= "mpich configure" in build and "pmix" not in build and offers_pmix and not offers_pmi
    if not (hopeless or MPI.Is_initialized()):
        with _keeping_warning_signal(), slurm_pmi.short_values() if vendor == library.MPICH else nullcontext():
            MPI.Init_thread()
    if hopeless or MPI.COMM_WORLD.size < launcher.least_size:
        raise _mismatch(launcher, f"{vendor} {version[0]}")
    # With no size to compare, the sign of a library that started on its own is that no launcher numbered the program.
    if MPI.COMM_WORLD.size == 1 and MPI.COMM_WORLD.Get_attr(MPI.APPNUM) is None:
        raise _mismatch(launcher, f"{vendor} {version[0]}")


@contextmanager
def _keeping_warning_signal() -> Iterator[None]:
    """MPICH's ch3 builds take SIGUSR1 as they start, and then read it as news of a dead rank, which ends the job.

    A launcher sends it for that only if told to let a job outlive its ranks, so the handler is safely put back.
    """
    handler = signal.getsignal(signal.SIGUSR1)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        yield
    finally:
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGUSR1, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _mismatch(launcher: Launcher, loaded: str) -> TopologyError:
    if launcher.size:
        problem = f"{launcher.name} started {launcher.size} processes, and {loaded} cannot join them; {_MEND}"
    else:
        problem = (
            f"{launcher.name} started this process as rank {launcher.rank}, and {loaded} cannot reach any others; "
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
