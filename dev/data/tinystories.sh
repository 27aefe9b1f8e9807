#!/usr/bin/env bash
# TinyStories (Eldan and Li), from the archive that llm.c uses. Needs jq. Further flags go to `tokenize`.
source "$(dirname "$0")/common.sh"

command -v jq >/dev/null || die "this recipe needs jq. Install it."
is_archive() { gzip --test <"$1"; }

archive=$data_dir/tinystories/TinyStories_all_data.tar.gz
fetch "$hub/datasets/roneneldan/TinyStories/resolve/main/TinyStories_all_data.tar.gz" "$archive" is_archive
# The archive holds JSON arrays of stories.
tar -xzOf "$archive" --wildcards '*.json' |
    jq -c '.[] | {text: (.story | sub("\\A\\s+"; "") | sub("\\s+\\z"; ""))}' >"$archive.jsonl"
trainer tokenize "$archive.jsonl" -o "$data_dir/tinystories/TinyStories" "$@"
rm "$archive.jsonl"
