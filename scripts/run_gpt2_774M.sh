#!/usr/bin/env bash
# GPT-2 774M on 150B tokens of FineWeb.
source "$(dirname "$0")/common.sh"
train fineweb100B/fineweb -e d36 -b 32 -l 2.5e-4 -x 286102 -n 4000 -s 300000 "$@"
