#!/usr/bin/env bash
# A study on one node, with a worker for each CPU of the job. From an activated environment:
#   sbatch slurm-node.sh study.toml results/study
# If it stops at its time limit, submit it again.
#SBATCH --job-name=simstudy
#SBATCH --cpus-per-task=32
#SBATCH --mem-per-cpu=2G
#SBATCH --time=08:00:00
set -euo pipefail

exec simstudy run "$1" --out "$2" --max-time 07:45:00
