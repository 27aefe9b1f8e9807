#!/usr/bin/env bash
# Fuzzes parsers under ASan and UBSan. Run it from the root, after `make train_gpt2`; it needs clang++.
#   dev/fuzz/run.sh SECONDS [TARGET...]
# Corpora and findings stay in build/fuzz. FUZZ_SEED fixes the random choices; OPT=-O0 compiles sooner.
set -euo pipefail

seconds=${1:?Give the seconds for each target.}
shift
(($# > 0)) || set -- model safetensors hf_config hf_weights hf_index torch state int8_state mark llmc_state tokens index \
    tokenizer tokenizer_config generation_config special_tokens_map added_tokens words choices template conversations \
    csv adapter_config adapter_weights flags
root=$PWD
work=$root/build/fuzz
make -j1 BUILD=build/fuzz CXX=clang++ OPT="${OPT:--O1}" SANITIZE=fuzzer,address,undefined NVCC= NO_OMP=1 NO_USE_MPI=1 \
    tables build/fuzz/parsers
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

# A tiny Llama in run_llama, and as transformers has it in hf. Its tokenizer is built like Llama 3's.
make_llama() {
    rm -rf run_llama hf
    "$root/train_gpt2" -i run/text.txt --tokenizer "$root/dev/fuzz/chat_tokenizer.json" -e llama:d1 --channels 2 \
        --heads 1 --mlp-width 2 --qk-norm --context 2 -x 0 -s 0 -o run_llama
    "$root/train_gpt2" export -e run_llama --format hf -o hf
} >&2

# An adapter on that Llama, as PEFT has it in peft.
make_adapter() {
    rm -rf run_lora peft
    "$root/train_gpt2" -i run/text.txt -e hf --lora 1 -x 0 -s 0 -o run_lora
    "$root/train_gpt2" export -e run_lora --format peft -o peft
} >&2

# A valid input for the target, in a folder with the files that go with it.
seed() {
    rm -rf run && cp -r "$root/dev/test/data/run_format_1" run
    make_llama
    case $1 in
        model) cat run/model_*.bin ;;
        safetensors)
            "$root/train_gpt2" -i run/text.txt --tokenizer char --layers 1 --channels 2 --heads 1 --context 2 \
                --bias none -x 0 -o new >&2 && cat new/model_* ;;
        hf_config) echo '{"model_type":"gpt2","n_layer":2,"n_inner":null,"tie_word_embeddings":false}' ;;
        hf_weights) cat hf/model.safetensors ;;
        hf_index)
            mv hf/model.safetensors hf/part.safetensors
            echo '{"weight_map":{"model.norm.weight":"part.safetensors"}}' ;;
        torch)
            printf '\x8a\n\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.}U\1act\n_rebuild_tensor_v2\n'
            printf '((Nct\nHalfStorage\nU\1ktQK\0(K\2K\2t(K\1K\2ttRs.]U\1ka.' && integers 8 4 0 ;;
        generation_config | tokenizer_config) cat "hf/$1.json" ;;
        special_tokens_map) echo '{"eos_token":{"content":"<|end|>"},"additional_special_tokens":["<t>"]}' ;;
        added_tokens) echo '{"<|end|>":98,"<t>":99}' ;;
        words) printf "WE'LL count   1234 of\\r\\n\\n the caf\\xc3\\xa9s!\\n" ;;
        state) cat run/state_* ;;
        int8_state) "$root/train_gpt2" -y 1 -o run -i run/text.txt --lean -x 3 >&2 && cat run/state_00000003_* ;;
        mark) head -n 1 run/DONE_* | tr -d '\n' ;;
        llmc_state) header 20240527 1 2 0 0 1 0 0 0 0 2 && head -c $((8 * 796 / 2 + 16 + 2520)) /dev/zero ;;
        tokens) header 20240520 1 3 && integers 2 5 6 7 ;;
        index)
            "$root/train_gpt2" tokenize run/text.txt --tokenizer byte --split lines --format megatron --replace \
                -o megatron >&2 && cat megatron_text_document.idx ;;
        tokenizer) cat run/tokenizer.json ;;
        choices) header 20240522 1 1 22 && integers 2 65535 22 0 1 2 1 97 1 98 1 99 ;;
        template) cat "$root/dev/fuzz/chat_template.jinja" ;;
        conversations)
            echo '{"messages":[{"role":"user","content":"a"},{"role":"assistant","content":"b"}],"tools":[{"name":"f"}]}'
            echo '{"conversations":[{"from":"human","value":"<|end|>"},{"from":"gpt","value":"c"}]}'
            echo '{"instruction":"a","input":"b","output":"c"}' ;;
        csv) printf 'Title\n\nid;text;prompt\r\n1;"a ""b""\nc";"[{""role"":""user"",""content"":""d""}]"\n;;\n' ;;
        adapter_config) make_adapter && cat peft/adapter_config.json ;;
        adapter_weights) make_adapter && cat peft/adapter_model.safetensors ;;
        flags) echo '-e d12 -b auto -d 524288 -t 64 -l 3e-4 -k wsd --bias=none --layers 2 --channels 64 -r 3' ;;
    esac
}

# Another kind of input, for the targets that have two.
second_seed() {
    case $1 in
        safetensors) cat run_llama/model_* ;;
        hf_config)
            echo '{"model_type":"gemma3_text","head_dim":4,"num_hidden_layers":2,"sliding_window_pattern":2,
                "rope_scaling":{"rope_type":"llama3","factor":8,"low_freq_factor":1,"high_freq_factor":4},
                "rope_parameters":{"sliding_attention":{"type":"longrope","short_factor":[1,2],"long_factor":[3,4]}}}' ;;
        tokenizer) header 20240328 2 258 257 && for id in {0..255}; do integers 1 1 "$id"; done && printf '\2th\1$' ;;
        tokenizer_config)
            echo '{"added_tokens_decoder":{"98":{"content":"<|end|>"}},"chat_template":[{"name":"a","template":"b"}]}' ;;
        conversations) echo '[{"prompt":"a","chosen":"b","rejected":[{"role":"assistant","content":"c"}]}]' ;;
        flags) echo '--recipe fast --layers 2 --kv-heads 1 --rope-theta 500 --muon-lr 0.01 --tokens 2.5M -pn 2 -z 1' ;;
    esac
}

for target in "$@"; do
    mkdir -p "corpus/$target"
    seed "$target" >"corpus/$target/seed" 2>"$target.log"
    second_seed "$target" >"corpus/$target/second_seed"
    [[ $target != tokenizer ]] || cp run_llama/tokenizer.json "$root/dev/fuzz/sentencepiece_tokenizer.json" corpus/tokenizer
    FUZZ_TARGET=$target ./parsers "corpus/$target" -max_total_time="$seconds" -seed="${FUZZ_SEED:-0}" \
        -timeout=10 -close_fd_mask=3 -artifact_prefix="$target-" 2>>"$target.log" || { tail -n 40 "$target.log" && exit 1; }
    echo "$target: $(tail -n 1 "$target.log")"
done
