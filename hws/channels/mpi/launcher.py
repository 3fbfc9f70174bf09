"""Tells from the environment whether a launcher started this process, and only then loads MPI."""

import os
import shutil
import sys
import time
from dataclasses import dataclass

from hws.channels.link import Link
from hws.errors import TopologyError

#: The variables that give the size and the rank, and whose they are. SLURM_NTASKS is set in batch shells too,
#: and srun's variables reach the ranks of an mpiexec that it started, so they come last.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "Open MPI's mpiexec"),
    ("PMI_SIZE", "PMI_RANK", "a PMI launcher (MPICH's mpiexec, or srun --mpi=pmi2)"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "srun"),
)
#: Launchers that name only the rank.
_RANK_ONLY = ("PMIX_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE")
#: A child process that inherits these takes itself for a rank of the job.
JOB_PREFIXES = (
    "PMI_",
    "PMIX_",
    "OMPI_",
    "PRTE_",
    "HYDRA_",
    "MPI_LOCAL",
    "SLURM_STEP_NUM_TASKS",
    "PALS_",
    "ALPS_APP_PE",
)

_MEND = (
    "use the mpiexec that came with the library, or srun with --mpi=pmi2 for MPICH and --mpi=pmix for Open MPI; "
    "`python -m hws doctor` shows what is loaded"
)


@dataclass(frozen=True)
class Launcher:
    name: str
    rank: int
    size: int | None


def find_launcher() -> Launcher | None:
    for size, rank, name in _LAUNCHERS:
        if size in os.environ:
            return Launcher(name, int(os.environ.get(rank, 0)), int(os.environ[size]))
    return next(
        (Launcher("a launcher", int(os.environ[name]), None) for name in _RANK_ONLY if name in os.environ),
        None,
    )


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
    vendor, version = library_vendor()
    from mpi4py import MPI

    # Some pairs crash instead of starting alone. Open MPI 5 speaks only PMIx, and MPICH only if built for it.
    offers_pmix, build = "PMIX_RANK" in os.environ, MPI.Get_library_version().lower()
    hopeless = vendor == "Open MPI" and version >= (5,) and not offers_pmix
    hopeless |= "mpich configure" in build and "pmix" not in build and offers_pmix and "PMI_RANK" not in os.environ
    if not (hopeless or MPI.Is_initialized()):
        MPI.Init_thread()
    if hopeless or MPI.COMM_WORLD.size < (launcher.size or 1):
        problem = f"{launcher.name} started {launcher.size} processes, and {vendor} {version[0]} cannot join them"
        raise TopologyError(f"the launcher does not match the MPI library: {problem}; {_MEND}")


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
