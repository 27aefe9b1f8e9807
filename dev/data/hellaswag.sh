#!/usr/bin/env bash
# HellaSwag's validation questions (Zellers et al.), where `-h 1` looks for them.
source "$(dirname "$0")/common.sh"

has_questions() { [[ $(head -n 1 "$1") == '{'*'"endings"'* ]]; }

fetch "${LLMC_HELLASWAG_URL:-https://raw.githubusercontent.com/rowanz/hellaswag/master/data/hellaswag_val.jsonl}" \
    "$data_dir/hellaswag/hellaswag_val.jsonl" has_questions
