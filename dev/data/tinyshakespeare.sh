#!/usr/bin/env bash
# Tiny Shakespeare (1 MB) as llm.c's two files, byte for byte. Further flags go to `tokenize`.
source "$(dirname "$0")/common.sh"

is_the_text() { [[ $(head -n 1 "$1") == "First Citizen:" ]]; }

prefix=$data_dir/tinyshakespeare/tiny_shakespeare
fetch "${LLMC_TINY_SHAKESPEARE_URL:-https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt}" \
    "$prefix.txt" is_the_text
trainer tokenize "$prefix.txt" --split paragraphs --holdout 32768 -o "$prefix" "$@"
