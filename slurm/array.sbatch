#!/bin/bash
# sbatch --array=1-N slurm/array.sbatch topology.toml sweep.tsv
#
# One job for each of the N lines of sweep.tsv. A line holds NAME=VALUE settings with tabs between them, and should
# give its job an output of its own.
#SBATCH --job-name=hws --nodes=1 --ntasks-per-node=24 --time=1:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append

topology=$1 sweep=$2
shift 2
IFS=$'\t' read -r -a settings < <(sed -n "1s/^\xEF\xBB\xBF//; s/\r$//; ${SLURM_ARRAY_TASK_ID:?submit it with --array}p" "$sweep")
if ((${#settings[@]} == 0)); then
    echo "$sweep: line $SLURM_ARRAY_TASK_ID is missing or empty" >&2
    exit 2
fi
exec mpiexec -n "$SLURM_NTASKS" python -m hws "$topology" "${settings[@]/#/--set=}" \
    --checkpoint "${CHECKPOINT:-.hws/checkpoints/$SLURM_ARRAY_JOB_ID}/$SLURM_ARRAY_TASK_ID" --requeue "$@"
