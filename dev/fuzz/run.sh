#!/usr/bin/env bash
# Fuzzes parsers under ASan and UBSan. Run it from the root, after `make train_gpt2`; it needs clang++.
#   dev/fuzz/run.sh SECONDS [TARGET...]
# Corpora and findings stay in build/fuzz.
set -euo pipefail

seconds=${1:?Give the seconds for each target.}
shift
(($# > 0)) || set -- model safetensors hf_config state mark llmc_state tokens index tokenizer choices flags
root=$PWD
work=$root/build/fuzz
mkdir -p "$work"
clang++ -std=c++20 -O1 -gline-tables-only -I. -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    dev/fuzz/parsers.cpp -o "$work/parsers"
cd "$work"

# Whole numbers as little-endian bytes: integers WIDTH VALUE...
integers() {
    local width=$1 value byte
    shift
    for value in "$@"; do
        for ((byte = 0; byte < width; ++byte)); do
            printf '%b' "\\x$(printf %02x $(((value >> 8 * byte) & 255)))"
        done
    done
}
header() { integers 4 "$@" && head -c $((1024 - 4 * $#)) /dev/zero; }

# A valid input for the target, in a folder with the files that go with it.
seed() {
    rm -rf run && cp -r "$root/dev/test/data/run_format_1" run
    case $1 in
        model) cat run/model_*.bin ;;
        safetensors)
            "$root/train_gpt2" -i run/text.txt --tokenizer char --layers 1 --channels 2 --heads 1 --context 2 \
                --bias none -x 0 -o new >&2 && cat new/model_* ;;
        hf_config) echo '{"model_type":"gpt2","n_layer":2,"n_inner":null,"tie_word_embeddings":false}' ;;
        state) cat run/state_* ;;
        mark) head -n 1 run/DONE_* | tr -d '\n' ;;
        llmc_state) header 20240527 1 2 0 0 1 0 0 0 0 2 && head -c $((8 * 796 / 2 + 16 + 2520)) /dev/zero ;;
        tokens) header 20240520 1 3 && integers 2 5 6 7 ;;
        index)
            "$root/train_gpt2" tokenize run/text.txt --tokenizer byte --split lines --format megatron \
                -o megatron >&2 && cat megatron_text_document.idx ;;
        tokenizer) cat run/tokenizer.json ;;
        choices) header 20240522 1 1 22 && integers 2 65535 22 0 1 2 1 97 1 98 1 99 ;;
        flags) echo '-e d12 -b auto -d 524288 -t 64 -l 3e-4 -k wsd --bias=none --layers 2 --channels 64 -r 3' ;;
    esac
}

for target in "$@"; do
    mkdir -p "corpus/$target"
    seed "$target" >"corpus/$target/seed" 2>"$target.log"
    if [[ $target == tokenizer ]]; then
        { header 20240328 2 258 257 && for id in {0..255}; do integers 1 1 "$id"; done && printf '\2th\1$'; } \
            >corpus/tokenizer/llmc
    fi
    FUZZ_TARGET=$target ./parsers "corpus/$target" -max_total_time="$seconds" -timeout=10 -close_fd_mask=3 \
        -artifact_prefix="$target-" 2>>"$target.log" || { tail -n 40 "$target.log" && exit 1; }
    echo "$target: $(tail -n 1 "$target.log")"
done
