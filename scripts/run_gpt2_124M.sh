#!/usr/bin/env bash
# GPT-2 124M on one epoch of FineWeb's 10B-token sample.
source "$(dirname "$0")/common.sh"
train fineweb10B/fineweb -e d12 -b 64 -l 6e-4 -n 5000 -s 20000 "$@"
