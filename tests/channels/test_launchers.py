"""Which launcher started a process, when several have left their variables, or one gives only a rank."""

import os
import subprocess
import sys

import pytest
from launching import ENVIRONMENT, is_mpich

from hws.channels.mpi import launcher

ONE_TASK_STEP = {"SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"}
STEP_OF_THREE = {"SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "0"}
ONE_BY_PMI = {"PMI_SIZE": "1", "PMI_RANK": "0"}
SIZE = "from hws.channels.mpi.launcher import open_link; link = open_link(); print(link.size); link.close()"


@pytest.mark.parametrize(
    ("variables", "least_size"),
    [
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),
        ({"PBS_VNODENUM": "0", "PBS_NODENUM": "0", "LSF_PM_TASKID": "1"}, None),
        ({**ONE_TASK_STEP, "PMIX_RANK": "0"}, 1),
        ({**ONE_BY_PMI, "LSF_PM_TASKID": "3"}, 1),
        ({**ONE_BY_PMI, **STEP_OF_THREE, "PMIX_RANK": "0"}, 3),
        ({"PMI_SIZE": "2", "PMI_RANK": "1", **STEP_OF_THREE}, 2),
        ({**ONE_TASK_STEP, "PMI_ID": "1"}, 2),
        ({**ONE_TASK_STEP, "FLUX_JOB_SIZE": "4", "FLUX_TASK_RANK": "0"}, 4),
        ({**ONE_BY_PMI, "PALS_RANKID": "0", "PALS_LOCAL_SIZE": "6"}, 6),
        ({"JSM_NAMESPACE_SIZE": "5", "JSM_NAMESPACE_RANK": "0", "PMIX_RANK": "0"}, 5),
        ({"ALPS_APP_PE": "3"}, 4),
        ({"LSF_PM_TASKID": "2"}, 2),
        ({"PBS_VNODENUM": "2"}, 3),
    ],
)
def test_the_least_number_of_processes_is_known(monkeypatch, variables, least_size):
    monkeypatch.setattr(os, "environ", variables)
    found = launcher.find_launcher()
    assert (found and found.least_size) == least_size


def sizes(variables, *launch):
    command = [launcher.find_mpiexec(), *launch] if launch else []
    command += [sys.executable, "-c", SIZE]
    environment = os.environ | ENVIRONMENT | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize("variables", [{"PALS_RANKID": "0"}, {**ONE_BY_PMI, "PMI_FD": "99", **STEP_OF_THREE}])
def test_not_even_the_first_rank_runs_alone(variables):
    done = sizes(variables)
    assert not done.stdout and "does not match the MPI library" in done.stderr


def test_one_process_may_be_launched_inside_a_larger_step():
    assert sizes(STEP_OF_THREE, "-n", "1").stdout == "1\n"


@pytest.mark.skipif(not is_mpich(), reason="the option is MPICH's")
@pytest.mark.parametrize("count", [1, 2])
def test_a_launcher_that_gives_no_size_joins_its_ranks_inside_a_one_task_step(count):
    done = sizes({**ONE_TASK_STEP, **ONE_BY_PMI, "PMI_FD": "99"}, "-pmi-port", "-n", str(count))
    assert "".join(done.stdout.split()) == str(count) * count, done.stderr
