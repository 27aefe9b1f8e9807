#!/usr/bin/env bash
# Runs a recipe as a Slurm job, with one task for each GPU. From the repository's root:
#   sbatch --nodes 2 scripts/slurm.sh scripts/run_gpt2_1558M.sh [FLAGS...]
# Two minutes before the time limit, the ranks are told to save and stop.
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --signal=TERM@120
exec "$@"
