#!/usr/bin/env bash
# GPT-3 125M on 300B tokens of FineWeb. It skips updates that are outliers.
source "$(dirname "$0")/common.sh"
train fineweb100B/fineweb -e gpt3:c768 -b 32 -t 2048 -l 6e-4 -q 0.1 -x 572204 -sl 7 -sg 7 \
    -n 10000 -nk 5 -nm 50000 -s 20000 "$@"
