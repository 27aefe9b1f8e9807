#!/bin/sh
# Prints the C++ that carries the project's text and version into a program.
#   embed_text.sh header
#   embed_text.sh source VERSION FILE...
set -eu

if [ "$1" = header ]; then
    cat <<'END'
#pragma once
#include <string_view>
namespace llmc {
std::string_view embedded_text();  // the project's sources and docs
std::string_view build_version();
}  // namespace llmc
END
    exit
fi

version=$2
shift 2
echo '#include "embedded_text.h"'
echo "std::string_view llmc::build_version() { return \"$version\"; }"
echo 'static const char kText[] ='
# Generated tables say so in their first line. They would teach a model nothing but digits.
for file in "$@"; do
    head -n 1 "$file" | grep -qi 'generated' || cat "$file"
done | od -An -v -to1 | sed 's/ *$//; s/  */\\/g; s/.*/"&"/'
echo ';'
echo 'std::string_view llmc::embedded_text() { return {kText, sizeof kText - 1}; }'
