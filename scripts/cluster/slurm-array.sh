#!/usr/bin/env bash
# A study as a job array, with no scheduler process. From an activated environment:
#   sbatch --array=1-16 slurm-array.sh study.toml results/study
#   simstudy merge results/study --out results/study      (when all have ended)
# Submit it again to finish shards that ran out of time: each goes on where it stopped.
#SBATCH --job-name=simstudy
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=02:00:00
set -euo pipefail

# To submit only some shards again, keep the count: SHARDS=16 sbatch --array=3,7 ...
exec simstudy run "$1" --out "$2" --max-time 115m \
  --shard "$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}"
