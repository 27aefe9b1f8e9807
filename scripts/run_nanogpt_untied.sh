#!/usr/bin/env bash
# The common variant of nanoGPT's character model: an untied head, and biases in the norms only.
source "$(dirname "$0")/common.sh"
train_on_characters --untied --bias norms -l 3e-4 --dropout 0.1 "$@"
