#!/usr/bin/env bash
# The trainers do their job from the `make dist` archive, from a clone and, once that is gone, from its
# installed copy. The clone is built by clang++ with none of the optional parts.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The offline demo, in an empty folder with an empty home: it learns, and saves a model that is whole.
check_trainer() (
    mkdir "$scratch/empty"
    cd "$scratch/empty"
    alone() { env -i HOME="$PWD" PATH="$PATH" "$@"; }
    alone "$1" --offline -x 10 -g 8 >log
    awk '/^val loss/ { last = $3; if (!first) first = $3 } END { exit !(last > 0 && last < first - 0.5) }' log ||
        { cat log; false; }
    alone "$1" inspect runs/demo
    rm -r "$scratch/empty"
)

# These kernels never run, so they need no optimising. Older toolkits lack the flag.
quickly=$(nvcc --help | sed -n 's/^--Ofast-compile .*/--Ofast-compile=max/p')
make dist BUILD=build/packages OPT=-O0 GPU_COMPUTE_CAPABILITY="75 80" FORCE_NVCC_O=0 NVCC_FLAGS="$quickly"
tar -xzf build/packages/llmcpp-*.tar.gz -C "$scratch"
check_trainer "$scratch"/llmcpp-*/bin/train_gpt2
for program in "$scratch"/llmcpp-*/bin/*; do "$program" --version; done

git clone --quiet . "$scratch/clone"
make -C "$scratch/clone" -j "$(nproc)" CXX=clang++ OPT=-O0 NVCC= NO_OMP=1 NO_USE_MPI=1 PREFIX="$scratch/my prefix" all install
(cd "$scratch/clone" && ./test_gpt2 | tail -n 1)
check_trainer "$scratch/clone/train_gpt2"
rm -rf "$scratch/clone"
check_trainer "$scratch/my prefix/bin/train_gpt2"
