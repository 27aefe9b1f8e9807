#!/usr/bin/env bash
# The same model on 8 ranks: two replicas, each split over two slices and two stages.
RANKS=${RANKS:-8} exec "$(dirname "$0")/run_megatron_345M.sh" --tp 2 --pp 2 -d 16384 -o log_megatron_345M_split "$@"
