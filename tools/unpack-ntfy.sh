#!/bin/bash
# usage: unpack-ntfy.sh DIRECTORY
# Unpacks Debian 13's ntfy server, which Debian 12 lacks, as DIRECTORY/usr/bin/ntfy.
set -euo pipefail
# shellcheck source=tools/private-apt.sh
. "$(dirname "$0")/private-apt.sh"
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
create_apt_state "$state" <<CONF
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
Acquire::Languages "none";
Dir::Etc::SourceList "$state/sources.list";
Dir::Etc::SourceParts "-";
CONF
mirror=$("$(dirname "$0")/debian-mirror.sh")
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$state/sources.list"
apt-get -c "$state/conf" -qq update
(cd "$state" && apt-get -c "$state/conf" -qq download ntfy)
dpkg-deb -x "$state"/ntfy_*.deb "$1"
"$1/usr/bin/ntfy" serve --help >/dev/null
