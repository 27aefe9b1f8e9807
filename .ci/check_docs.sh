#!/usr/bin/env bash
# Runs the commands of the guides as they are written, and a tiny speedrun, with our sources as the user's text.
# llama.cpp's programs must be on the PATH, and .ci/run sets VENV.
set -euo pipefail
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$root/llmc/cuda" texts
cp "$root/README.md" .
ln -s "$root/train_gpt2" .

run_page() {
    awk '/^```/ { inside = ($0 == "```sh"); next } inside' "$root/docs/$1.md" >"$1.sh"
    bash -eux "$1.sh" >"$1.log" 2>&1 </dev/null || { tail -n 30 "$1.log" && exit 1; }
}

for page in walk-through replacing-llmc one-step studies tokenizers; do
    HF_HUB_OFFLINE=1 LLMC_CACHE=$scratch/cache run_page "$page"
done
# The walk-through promises a validation loss below 3.
awk '/^val loss/ { loss = $3 } END { print loss; exit !(loss > 0 && loss < 3) }' walk-through.log
test -s mine.html
# llm.c's guide shows a falling loss in its lines, and the resume adds two steps to them.
awk '/^step / { last = $5; if (!steps++) first = $5 } END { exit !(steps == 6 && last < first) }' train.log
test -s llmc_model.bin

# The tuned model answers in the new form and stops, here and in llama.cpp.
run_page fine-tuning
grep -x 'Squawk! A duck!' fine-tuning.log
llama-completion -m parrot.gguf --jinja --single-turn -p 'What is a duck?' -n 32 --temp 0 --no-display-prompt \
    >llama.log 2>llama.errors </dev/null
grep -E '^Squawk! A duck! *\[end of text\]' llama.log || { cat llama.log && false; }

mkdir tables
"$VENV/bin/python" -c 'import pathlib, pyarrow, pyarrow.parquet
texts = [path.read_text() for path in sorted(pathlib.Path("texts").glob("**/*.cuh"))]
pyarrow.parquet.write_table(pyarrow.table({"text": texts}), "tables/sources.parquet")'
echo '{"goal": "Include a header", "sol1": "#include <string>", "sol2": "Squawk!", "label": 0}' >piqa.jsonl
DATA=$PWD/tables CHATS=$PWD/chats.jsonl BENCHMARKS=$PWD/piqa.jsonl OUT=$PWD/speedrun TRAINER=$PWD/train_gpt2 \
    LLMC_CACHE=$scratch/cache VOCAB=512 LAYERS=2 TOKENS=40k "$root/scripts/speedrun.sh" -t 128 >speedrun.log 2>&1 ||
    { tail -n 30 speedrun.log && false; }
grep -x 'total 1' speedrun/scores.txt
llama-completion -m speedrun/chat.gguf --jinja --single-turn -p 'What is a duck?' -n 4 >llama.log 2>&1 </dev/null
