#!/usr/bin/env bash
# Runs the commands of the walk-through and of the tour as they are written, with our sources as the user's text.
# llama.cpp's programs must be on the PATH.
set -euo pipefail
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$root/llmc" texts
cp "$root/train_gpt2" "$root/README.md" .

for page in walk-through one-step; do
    awk '/^```/ { inside = ($0 == "```sh"); next } inside' "$root/docs/$page.md" >"$page.sh"
    HF_HUB_OFFLINE=1 LLMC_CACHE=$scratch/cache bash -eux "$page.sh" >"$page.log" 2>&1 </dev/null ||
        { tail -n 30 "$page.log" && exit 1; }
done
# The walk-through promises a loss below 3.
awk '$1 == "loss" && NF == 2 { print; good = $2 < 3 } END { exit !good }' walk-through.log
test -s mine.html
