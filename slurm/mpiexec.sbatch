#!/bin/bash
# sbatch [--nodes N ...] slurm/mpiexec.sbatch topology.toml [--set NAME=VALUE]...
#
# Submit it with the environment active. Two minutes before the time limit the job checkpoints and requeues itself.
# To go on from a job that failed, submit again with CHECKPOINT set to its folder.
#SBATCH --job-name=hws
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=24
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# exec, so that the warning reaches mpiexec, which passes it to the ranks.
exec mpiexec -n "$SLURM_NTASKS" python -m hws --checkpoint "${CHECKPOINT:-.hws/checkpoints/$SLURM_JOB_ID}" --requeue "$@"
