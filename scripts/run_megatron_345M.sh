#!/usr/bin/env bash
# GPT-2 345M as in Megatron-LM's example for one GPU: 8 sequences in a step, and a rate that ends at 1e-5.
source "$(dirname "$0")/common.sh"
train fineweb10B/fineweb -e d24 -b auto -d 8192 -x 320000 -l 1.5e-4 -q 0.0667 -u 3200 -c 0.01 --beta2 0.999 \
    --dropout 0.1 -v 1000 -m 10 -h 0 -n 10000 -s 10000 "$@"
