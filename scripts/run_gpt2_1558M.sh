#!/usr/bin/env bash
# GPT-2 1558M on 34B tokens of FineWeb-Edu.
source "$(dirname "$0")/common.sh"
train edu_fineweb100B/edu_fineweb -e d48 -b 16 -d 1048576 -l 6e-4 -q 0.1 -x 32000 -n 2000 -s 300000 -g 384 "$@"
