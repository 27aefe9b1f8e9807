#!/bin/sh
# Downloads a dependency, and keeps it only if it is the expected file.
#   fetch.sh URL SHA256 DESTINATION DEBIAN_PACKAGE
set -eu
url=$1 expected=$2 destination=$3 package=$4

give_up() {
    rm -f "$destination.part"
    echo "error: $1. Try again, or install it from your system's packages (Debian and Ubuntu: $package)." >&2
    exit 1
}

echo "  fetch $url"
mkdir -p "$(dirname "$destination")"
curl --fail --silent --show-error --location --retry 2 --connect-timeout 20 --output "$destination.part" "$url" ||
    give_up "cannot download $url"
found=$({ sha256sum || shasum -a 256; } 2>/dev/null <"$destination.part" | cut -d ' ' -f 1)
[ "$found" = "$expected" ] || give_up "$url has SHA-256 $found, not $expected"
mv "$destination.part" "$destination"
