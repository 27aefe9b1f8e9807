#!/usr/bin/env bash
# GPT-2 350M on 31B tokens of FineWeb.
source "$(dirname "$0")/common.sh"
train fineweb100B/fineweb -e d24 -b 64 -l 3e-4 -x 60000 -n 2000 -s 100000 "$@"
