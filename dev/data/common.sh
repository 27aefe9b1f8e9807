# shellcheck shell=bash
# What the recipes have in common. They write below dev/data/, or below DATA_DIR.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck disable=SC2034  # the recipes use these
data_dir=${DATA_DIR:-$root/dev/data} hub=${HF_ENDPOINT:-https://huggingface.co}

die() {
    echo "error: $*" >&2
    exit 2
}

# fetch URL FILE CHECK
# Resumes and retries. The file gets its name only once the command `CHECK FILE` accepts it.
fetch() {
    [[ -e $2 ]] && return
    mkdir -p "$(dirname "$2")"
    echo "downloading $1"
    for wait in 1 2 4 8 0; do
        curl --fail --location --progress-bar --connect-timeout 8 --speed-time 30 --retry 3 \
            --continue-at - --output "$2.part" "$1" && break
        case $? in
        18 | 56 | 92) ;;                # cut short: go on from there
        33) rm -f "$2.part" ;;          # the server cannot resume
        *) die "cannot download $1." ;; # curl has said why, and retried where that can help
        esac
        ((wait > 0)) || die "the download of $1 keeps breaking off. Run again to resume it."
        sleep "$wait"
    done
    if ! "$3" "$2.part"; then
        rm -f "$2.part"
        die "$1 did not give the expected file. Does the network want a login?"
    fi
    mv "$2.part" "$2"
}

# Runs the trainer that TRAINER names, or else the checkout's CPU one.
trainer() {
    [[ -n ${TRAINER:-} ]] || make -s -C "$root" train_gpt2 >&2
    "${TRAINER:-$root/train_gpt2}" "$@"
}
