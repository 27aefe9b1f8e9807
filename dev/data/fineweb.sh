#!/usr/bin/env bash
# FineWeb as llm.c's published GPT-2 shards, each of 100M tokens and 200 MB.
#   fineweb.sh 10B|100B|edu [SHARDS]
# 10B is the first 100 shards of 100B. SHARDS limits the training shards; run it again for more.
source "$(dirname "$0")/common.sh"

repository=chrisdryden/FineWebTokenizedGPT2 name=fineweb
case ${1:-} in
10B) folder=fineweb10B available=100 ;;
100B) folder=fineweb100B available=1028 ;;
edu) folder=edu_fineweb100B available=1001 repository=karpathy/fineweb-edu-100B-gpt2-token-shards name=edu_fineweb ;;
*) die "usage: $0 10B|100B|edu [SHARDS]" ;;
esac
shards=${2:-$available}
if [[ ! $shards =~ ^[1-9][0-9]{0,3}$ ]] || ((shards > available)); then
    die "SHARDS must be from 1 to $available, not '$shards'."
fi

is_shard() { trainer inspect "$1" >/dev/null; }

for file in "${name}_val_000000.bin" $(seq -f "${name}_train_%06g.bin" "$shards"); do
    fetch "$hub/datasets/$repository/resolve/main/$file" "$data_dir/$folder/$file" is_shard
done
echo "to train on it: -i \"$data_dir/$folder/${name}_train_*.bin\" -j \"$data_dir/$folder/${name}_val_*.bin\""
