"""Loading and starting the kinds of MPI library that sites have."""

import os
import subprocess
import sys

import pytest
from launching import BIN, command, start, wait

from hws.channels.mpi import library
from hws.commands import slurm

#: As MPICH's ch3 does, this start of MPI takes SIGUSR1 behind Python's back.
TAKES_SIGNAL = """
import ctypes, os, signal
from hws.channels.mpi import launcher, library

library.load()
from mpi4py import MPI

def init(real=MPI.Init_thread):
    seen.extend([os.environ["RDMAV_FORK_SAFE"], os.environ["CXI_FORK_SAFE"]])
    real()
    ctypes.CDLL(None).signal(signal.SIGUSR1, ctypes.c_void_p(signal.SIG_IGN))

seen = []
MPI.Init_thread = init
signal.signal(signal.SIGUSR1, lambda *_: seen.append("warned"))
link = launcher.open_link()
signal.raise_signal(signal.SIGUSR1)
link.close()
with open(f"seen-{os.getpid()}", "w") as file:
    file.write(" ".join(seen))
"""


def test_mpi_starts_safe_for_forks_and_leaves_the_warning_signal(tmp_path):
    done = wait(start(["mpiexec", "-n", "2", sys.executable, "-c", TAKES_SIGNAL], tmp_path))
    assert [file.read_text() for file in tmp_path.glob("seen-*")] == ["1 1 warned"] * 2, done.stderr


def test_a_library_is_loaded_under_another_name():
    program = (
        "import ctypes; from hws.channels.mpi import library; library._load_under_name('libm.so.6', 'libother.so.1');"
        "print(ctypes.CDLL('libother.so.1').ilogb(ctypes.c_double(1024)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"10\n"


def test_a_quiet_job_prints_nothing(job):
    job.write("in.txt", "a\n")
    job.write("copy.toml", 'streams = [{ read = "in.txt", write = "out.txt" }]')
    assert job.run("copy.toml", "--quiet", ranks=2).stderr == ""


@pytest.mark.parametrize(("vendor", "plugin"), [(library.CRAY_MPICH, "cray_shasta"), (library.INTEL_MPI, "pmi2")])
def test_the_batch_script_suits_the_library(job, monkeypatch, capsys, vendor, plugin):
    job.write("slurm/bin/srun", "").chmod(0o755)
    pmi = job.write("slurm/lib64/libpmi2.so", "")
    monkeypatch.setenv("PATH", f"{job.folder}/slurm/bin{os.pathsep}{BIN}")
    monkeypatch.setattr(library, "load", lambda: library.Library(vendor, (1,)))
    slurm.main([str(job.write("copy.toml", 'streams = [{ read = "in.txt", write = "out.txt" }]')), "--nodes=1"])
    script = capsys.readouterr().out
    assert f"exec srun --kill-on-bad-exit --mpi={plugin} " in script
    assert (f"export I_MPI_PMI_LIBRARY={pmi}\n" in script) == (vendor == library.INTEL_MPI)


def test_doctor_knows_crays_module_and_checks_the_scratch_folder(job):
    unloadable = {"MPI4PY_LIBMPI": "/nowhere/libmpi.so", "CRAYPE_VERSION": "2"}
    said = job.run("doctor", env={**unloadable, "SLURM_TMPDIR": "/dev/shm"}, status=1).stdout
    assert "cray-mpich-abi" in said and "the scratch folder lies in memory" in said
    said = job.run("doctor", env={**unloadable, "SLURM_TMPDIR": "missing"}, status=1).stdout
    assert "cannot spill to missing: No such file" in said


def test_the_command_runs_beside_a_folder_named_hws(tmp_path):
    (tmp_path / "hws").mkdir()
    assert wait(start(command("--version"), tmp_path)).stdout.startswith("hws ")
