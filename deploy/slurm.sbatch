#!/bin/bash
# Runs a cairn job under Slurm, over as many allocations as it takes:
#
#   sbatch --nodes 4 --time 4:00:00 slurm.sbatch runs/lm --ranks 8 -- ./train --out runs/lm
#
# The first argument is the run's folder. Then come any flags of `cairn run` with a "--"
# after them, and the trainer. Each task is a supervisor, which starts --ranks ranks, or one.
# In a job array, %a in any argument stands for the task's index. cairn must be on the PATH.
#
# An MPI trainer needs a new job step for each restart. Give it --mpi before the run's
# folder, and a task for each rank.
#
# The warning before the time limit has to cover a step and a save.
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

set -u
mpi='' flags=() job=$SLURM_JOB_ID
if [[ ${SLURM_ARRAY_TASK_ID-} ]]; then
  set -- "${@//%a/$SLURM_ARRAY_TASK_ID}"
  # One task has the id of the whole array as its own.
  job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
fi
if [[ ${1-} == --mpi ]]; then
  mpi=1
  shift
fi
run=${1-}
shift
if [[ ${1-} == -* ]]; then
  while (($#)) && [[ $1 != -- ]]; do
    flags+=("$1")
    shift
  done
  shift
fi
if (($# == 0)); then
  echo "usage: sbatch slurm.sbatch [--mpi] RUN [FLAGS --] COMMAND..." >&2
  exit 2
fi
if ! command -v cairn >/dev/null; then
  echo "slurm.sbatch: cairn is not on the PATH" >&2
  exit 1
fi

# From 22.05 to 23.11, srun does not inherit this from sbatch.
if [[ ${SLURM_CPUS_PER_TASK-} ]]; then
  export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
fi
supervisor=(cairn run --dir "$run" ${flags[@]+"${flags[@]}"} --)
if [[ $mpi ]]; then
  command=("${supervisor[@]}" srun --kill-on-bad-exit "$@")
else
  # The supervisors end together. --wait ends the step if one is killed, since no other can take its place.
  command=(srun --kill-on-bad-exit=0 --wait 60 "${supervisor[@]}" "$@")
fi

readonly restarts=3 failed=1 usage=2 preempted=75
step='' warned='' cancelled=''

# SIGUSR1 is passed on to the ranks, which save and end.
trap 'warned=1; [[ $step ]] && kill -USR1 "$step"' USR1
# SIGTERM means scancel, or a preemption for which Slurm requeues by itself. The
# tasks get their own, and this script only has to stay until they have saved.
trap 'cancelled=1' TERM

checkpoints() { cairn ls --json "$run" 2>/dev/null; }

# cairn restarts the ranks after a crash or a hang. This loop is for a supervisor that is killed.
for ((futile = 0; ; futile++)); do
  before=$(checkpoints)
  if [[ ! $warned && ! $cancelled ]]; then
    "${command[@]}" &
    step=$!
    # A signal ends a wait early.
    until wait "$step"; status=$?; ! kill -0 "$step" 2>/dev/null; do :; done
    step=''
  fi

  if [[ ${status-} == 0 || $cancelled ]]; then
    exit "${status-$failed}"
  fi
  if [[ $warned || $status == "$preempted" ]]; then
    echo "slurm.sbatch: requeueing job $job" >&2
    scontrol requeue "$job"
    exit "$preempted"
  fi
  if [[ $(checkpoints) != "$before" ]]; then
    futile=0
  fi
  if ((status == failed || status == usage || futile >= restarts)); then
    exit "$status"
  fi
  echo "slurm.sbatch: the step ended with status $status; starting another" >&2
  sleep $((1 << futile))
done
