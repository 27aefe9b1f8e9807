#!/usr/bin/env bash
# Provides Apache Arrow in FOLDER/include and FOLDER/lib/arrow, from its makers' wheel, which needs no other
# library. It is optional, so a failure only prints what is missing. CXX is make's.
#   arrow.sh FOLDER ARCHIVES
set -uo pipefail
VERSION=27.0.0
folder=$1 archives=$2 machine=$(uname -sm)
work=$folder/work log=$folder/fetch.log
case $machine in
    'Linux x86_64') platform=manylinux_2_28_x86_64 sha256=0502f77ea3847a587be5733d53be2e6ddc5ebebea47e75bd0803b62fc2c0df94 ;;
    'Linux aarch64') platform=manylinux_2_28_aarch64 sha256=f31c4913cc787c483612727d6464d8925271902d5d54f508f05f04cb30d0b4a4 ;;
    'Darwin arm64') platform=macosx_12_0_arm64 sha256=b5510a6c5052d32c9e3894e401bfd8a6444d3269a9b964b0ad5e57a12148adb4 ;;
    *) platform='' sha256='' ;;
esac
versioned='so.*' within_10_s=(timeout 10)
[[ $machine != Darwin* ]] || versioned='*.dylib' within_10_s=(perl -e 'alarm 10; exec @ARGV')
read -ra cxx <<<"${CXX:-g++}"
pip=(python3 -m pip --disable-pip-version-check --no-input)
# Any Python can fetch this wheel, of which only the C++ parts are kept.
wheel=(--python-version 3.11 --platform "$platform" --only-binary :all:)

give_up() { echo "$1" && exit 1; }

fetch() {
    local places=(--no-index --find-links "$archives")
    [[ $platform ]] || give_up "there is no build of it for $machine"
    "${pip[@]}" --version || give_up "it comes through pip, which is not installed (Debian's python3-pip)"
    if [[ ! -f $archives/pyarrow-$VERSION-cp311-cp311-$platform.whl ]]; then
        places=()
        # pip by itself would try an unreachable index for minutes.
        "${within_10_s[@]}" "${pip[@]}" --retries 0 index versions "${wheel[@]}" pyarrow ||
            give_up "pip's package index cannot be reached"
    fi
    echo "pyarrow==$VERSION --hash=sha256:$sha256" >"$work/requirements.txt"
    "${pip[@]}" --retries 1 --timeout 30 download --no-deps "${wheel[@]}" ${places[@]+"${places[@]}"} --dest "$work" \
        --requirement "$work/requirements.txt" || give_up "pip cannot get pyarrow $VERSION with its pinned SHA-256"
    python3 -m zipfile --extract "$work"/*.whl "$work" || exit
    mkdir -p "$work/lib/arrow"
    # shellcheck disable=SC2086 # it is a pattern
    mv "$work"/pyarrow/lib{arrow,parquet}.$versioned "$work"/pyarrow-*.dist-info/licenses/* "$work/lib/arrow" || exit
    # On Linux this fails with another C++ library than libstdc++, or another C library than glibc.
    printf '#include <string>\nnamespace arrow { struct Status { void* state; std::string ToString() const; }; }
        int main() { return arrow::Status().ToString() != "OK"; }' |
        "${cxx[@]}" -std=c++20 -x c++ - -x none "$work"/lib/arrow/libarrow.* -Wl,-rpath,"$work/lib/arrow" -o "$work/probe"
    "$work/probe" || give_up "it does not work with ${cxx[*]} on this system"
    mv "$work/lib" "$work/pyarrow/include" "$folder" && echo "$VERSION" >"$folder/version"
}

[[ $(cat "$folder/version" 2>/dev/null) != "$VERSION" ]] || exit 0
echo "  fetch Apache Arrow, an optional library that reads Parquet and CSV files"
rm -rf "${folder:?}"/{work,include,lib,version} && mkdir -p "$work" || exit
if ! (fetch) >"$log" 2>&1 </dev/null; then
    echo "        Parquet and CSV tables are left out: $(tail -n 1 "$log") (see $log). \`make deps\` tries again." >&2
fi
rm -rf "$work"
