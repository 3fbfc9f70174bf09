#!/bin/bash
# sbatch [--nodes N ...] slurm/srun.sbatch topology.toml [--set NAME=VALUE]...
#
# As mpiexec.sbatch, with Slurm as the launcher. Open MPI needs SLURM_MPI_TYPE=pmix in place of MPICH's pmi2.
#SBATCH --job-name=hws --nodes=1 --ntasks-per-node=24 --time=1:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append

exec srun --kill-on-bad-exit --mpi="${SLURM_MPI_TYPE:-pmi2}" \
    python -m hws --checkpoint "${CHECKPOINT:-.hws/checkpoints/$SLURM_JOB_ID}" --requeue "$@"
