"""Tells from the environment whether a launcher started this process, and only then loads MPI."""

import os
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

MEND = (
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
    if problem := load_mpi(launcher):
        # With no MPI to agree by, the first rank speaks, and the others must not end the job before it has.
        time.sleep(1 if launcher.rank else 0)
        raise TopologyError("" if launcher.rank else problem)
    from hws.channels.mpi.link import MpiLink

    return MpiLink()


def load_mpi(launcher: Launcher) -> str | None:
    """Starts MPI, and says what is wrong if it cannot run this launcher's job."""
    if int(os.environ.get("MPI_LOCALNRANKS", 0)) > (os.cpu_count() or 1):
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")  # Or MPICH's start-up spins for seconds.
    try:
        import mpi4py

        mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        problem = f"started by {launcher.name}, but MPI cannot be loaded ({str(error).splitlines()[0]})"
        return f"{problem}; load your cluster's MPI module, or install hws[mpich]"
    vendor, version = MPI.get_vendor()
    # Open MPI 5 speaks only PMIx, and may crash instead of starting alone.
    hopeless = vendor == "Open MPI" and version >= (5,) and "PMIX_RANK" not in os.environ
    if not (hopeless or MPI.Is_initialized()):
        MPI.Init_thread()
    if hopeless or MPI.COMM_WORLD.size < (launcher.size or 1):
        problem = f"{launcher.name} started {launcher.size} processes, and {vendor} {version[0]} cannot join them"
        return f"the launcher does not match the MPI library: {problem}; {MEND}"
    return None
