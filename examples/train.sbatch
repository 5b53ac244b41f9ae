#!/usr/bin/env bash
# Trains under Slurm for as many time limits as it takes, with one task for each rank and `braid` in PATH:
#
#   sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 examples/train.sbatch CONFIG [KEY=VALUE ...]
#
# Five minutes before the limit Slurm signals the ranks, which save and exit with status 75. The job then queues itself
# again, and the same command resumes.
#
#SBATCH --job-name=braid
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Without --wait, srun would wait for a frozen rank until the time limit. --kill-on-bad-exit would not do instead: it
# takes the first rank's 75 for a failure, and kills the others as they finish.
srun --wait=60 braid train "$@"
status=$?
if ((status == 75)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
