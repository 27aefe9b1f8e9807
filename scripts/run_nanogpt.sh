#!/usr/bin/env bash
# nanoGPT's published character model on Tiny Shakespeare. TEXT names another text file.
source "$(dirname "$0")/common.sh"
train_on_characters -l 1e-3 --dropout 0.2 "$@"
