#!/usr/bin/env bash
# Runs the CUDA tests under compute-sanitizer's memcheck and racecheck.
#   sanitize.sh build/cuda_tests [GTEST_FILTER]
set -uo pipefail

tests=("$1" "--gtest_filter=${2:-*}" --gtest_brief=1)
log=$(mktemp)
trap 'rm -f "$log"' EXIT

compute-sanitizer --tool memcheck --error-exitcode 1 "${tests[@]}" || exit 1

# Racecheck also reports on cuBLASLt's kernels, and crashes if told to leave them out. Only ours count here.
compute-sanitizer --tool racecheck --print-limit 0 "${tests[@]}" >"$log" 2>&1
status=$?
grep -vE '^=========' "$log"
if grep -E '^=========.*(llmc::|Internal Sanitizer Error)' "$log"; then exit 1; fi
((status == 0)) && echo "racecheck: no hazard in our kernels"
