#!/bin/bash
# usage: build-deb.sh ARCHITECTURE BINARY NATIVE_BINARY DIRECTORY
# Packs BINARY into DIRECTORY. NATIVE_BINARY is the same program for this machine, which supplies the
# manual, the completions and the list of libraries.
set -euo pipefail
umask 022
architecture=$1 binary=$(realpath "$2") native=$(realpath "$3") directory=$(realpath -m "$4")
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
install_file() { install -D -m "$1" "$2" "$root/$3"; }

# The program loads this optional library itself (app/src/system/rtsp_library.rs), but GNU ld still lists it.
unlink_rtsp_library() { patchelf --remove-needed libgstrtspserver-1.0.so.0 "$1"; }

install_file 755 "$binary" usr/bin/pisight
case $architecture in
amd64) x86_64-linux-gnu-strip "$root/usr/bin/pisight" ;;
arm64) aarch64-linux-gnu-strip "$root/usr/bin/pisight" ;;
esac
unlink_rtsp_library "$root/usr/bin/pisight"
install_file 644 systemd/pisight-hand-back.service usr/lib/systemd/system/pisight-hand-back.service
for unit in systemd/pisight{,-demo,@}.service; do
    install_file 644 "$unit" "usr/lib/systemd/system/${unit##*/}"
    install_file 644 systemd/common.conf "usr/lib/systemd/system/${unit##*/}.d/common.conf"
done
install_file 755 systemd/hand-back usr/libexec/pisight/hand-back
install_file 644 systemd/sysusers.conf usr/lib/sysusers.d/pisight.conf
install_file 644 systemd/config.toml etc/pisight/config.toml
install_file 644 packaging/copyright usr/share/doc/pisight/copyright
install_file 644 LICENSE-MIT usr/share/doc/pisight/LICENSE-MIT
for page in docs/*.md; do
    install_file 644 "$page" "usr/share/doc/pisight/${page#docs/}"
done

"$native" generate "$work"
gzip -9n "$work"/man/*
for page in "$work"/man/*; do
    install_file 644 "$page" "usr/share/man/man1/${page##*/}"
done
install_file 644 "$work/completions/pisight.bash" usr/share/bash-completion/completions/pisight
install_file 644 "$work/completions/pisight.fish" usr/share/fish/vendor_completions.d/pisight.fish
install_file 644 "$work/completions/_pisight" usr/share/zsh/vendor-completions/_pisight

# dpkg-shlibdeps requires a source tree. Both architectures link the same libraries.
install -D /dev/null "$work/debian/control"
install -D "$native" "$work/debian/pisight/usr/bin/pisight"
unlink_rtsp_library "$work/debian/pisight/usr/bin/pisight"
if ldd -r "$work/debian/pisight/usr/bin/pisight" | grep 'undefined symbol'; then
    echo "error: add the functions above to app/src/system/rtsp_library.rs" >&2
    exit 1
fi
mkdir "$work/debian/pisight/DEBIAN"
libraries=$(cd "$work" && dpkg-shlibdeps -O debian/pisight/usr/bin/pisight | sed 's/^shlibs:Depends=//')
version=$("$native" --version | cut -d' ' -f2)
kilobytes=$(du -sk "$root" | cut -f1)
for script in postinst prerm postrm; do
    install_file 755 "packaging/$script" "DEBIAN/$script"
done
sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/" \
    -e "s/@KILOBYTES@/$kilobytes/; s/@LIBRARIES@/$libraries/" packaging/control >"$root/DEBIAN/control"
echo /etc/pisight/config.toml >"$root/DEBIAN/conffiles"
(cd "$root" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)

mkdir -p "$directory"
dpkg-deb --root-owner-group -Zgzip --build "$root" "$directory/pisight_${version}_$architecture.deb"
