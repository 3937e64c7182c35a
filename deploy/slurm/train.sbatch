#!/bin/bash
# One party, with a worker for each task. The arguments are those of `fedbridge train`:
#   sbatch --ntasks=4 train.sbatch --role follower --no-listen --peer leader.example.com:51000 --data shop.csv ...
# Submit it from a directory that every node can read.
#SBATCH --job-name=fedbridge
#SBATCH --output=fedbridge-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
set -euo pipefail

for argument in "$@"; do
  if [[ $argument == --fresh ]]; then
    echo 'error: With --fresh, a requeued job would start over. Give a new --out instead.' >&2
    exit 2
  fi
done

cluster_token_file=$(mktemp "$PWD/.fedbridge-cluster-token.XXXXXX")
trap 'rm -f "$cluster_token_file"' EXIT
head -c 32 /dev/urandom | base64 >"$cluster_token_file"

# Slurm restarts no single task, so `launch` does: after 138 or a signal. Workers tell each other of any
# other failure, and killing them would hide its exit code behind 143.
# --wait ends a worker that came too late to hear that the job is over.
# Slurm 22.05 does not pass --cpus-per-task from sbatch to srun.
srun --label --kill-on-bad-exit=0 --wait=60 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  fedbridge launch --workers 1 -- train --cluster-token-file "$cluster_token_file" "$@"
