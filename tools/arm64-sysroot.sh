#!/bin/bash
# usage: arm64-sysroot.sh DIRECTORY PACKAGE...
# Unpacks Debian's arm64 packages and their dependencies into DIRECTORY, with a private apt state,
# so that the machine's packages are untouched.
set -euo pipefail
# shellcheck source=tools/private-apt.sh
. "$(dirname "$0")/private-apt.sh"
sysroot=$(realpath -m "$1")
state=$sysroot.apt
shift
mkdir -p "$sysroot"
create_apt_state "$state" <<CONF
#clear APT::Architectures;
APT::Architecture "arm64";
APT::Architectures { "arm64"; };
CONF
apt-get -c "$state/conf" -qq update
apt-get -c "$state/conf" -qq --download-only --no-install-recommends install "$@"
for package in "$state"/cache/archives/*.deb; do
    dpkg-deb -x "$package" "$sysroot"
done
# Absolute links would lead out of the directory, and newer releases expect /lib to be /usr/lib.
find "$sysroot" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$sysroot$(readlink "$link")" "$link"
done
[ -e "$sysroot/lib" ] || ln -s usr/lib "$sysroot/lib"
