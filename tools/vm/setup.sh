#!/bin/bash
# Prepares the virtual machine in $RIG, once: unpacks Debian's kernel without installing it, builds
# v4l2loopback and vimc for it, and makes an initramfs that mounts the host's files.
# Needs an x86-64 Debian with qemu-system-x86, busybox-static, cpio, kmod, xz-utils, make and gcc.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
script_directory=$(dirname "$(realpath "$0")")
rig=${RIG:-$HOME/.cache/pisight-rig}/vm
kernel=$rig/kernel

mkdir -p "$rig"
exec 9>"$rig/lock"
flock 9
cd "$rig"

download_packages() { apt-get -qq -o APT::Sandbox::User=root download "$@"; }

unpack_kernel() {
    local version series headers deb
    version=$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: linux-image-//p')
    series=$(cut -d. -f1,2 <<<"$version")
    rm -rf "$kernel" vimc ./*.deb
    download_packages "linux-image-$version" "linux-headers-$version" v4l2loopback-dkms \
        "linux-headers-${version%-amd64}-common" \
        "$(apt-cache depends "linux-headers-$version" | grep -o 'linux-kbuild-.*')"
    for deb in ./*.deb; do dpkg-deb -x "$deb" "$kernel"; done
    [ -e "$kernel/lib/modules" ] || ln -s usr/lib "$kernel/lib"

    # Debian does not build vimc, the one virtual camera that libcamera can drive.
    download_packages "linux-source-$series"
    dpkg-deb --fsys-tarfile linux-source-*.deb | tar xO "./usr/src/linux-source-$series.tar.xz" |
        tar xJ --strip-components=4 "linux-source-$series/drivers/media/test-drivers/vimc"
    rm ./*.deb

    headers=$kernel/usr/src/linux-headers-$version
    sed -i "s# /usr/src/# $kernel/usr/src/#" "$headers/Makefile"
    for module in "$kernel"/usr/src/v4l2loopback-* "$rig/vimc"; do
        make -s -j"$(nproc)" -C "$headers" M="$module" CONFIG_VIDEO_VIMC=m modules
        install -D -t "$kernel/lib/modules/$version/extra" "$module"/*.ko
    done
    depmod -b "$kernel" "$version"
    ln -sf "$kernel/boot/vmlinuz-$version" vmlinuz
}

build_initrd() {
    local version root module
    version=$(ls "$kernel/lib/modules")
    root=$(mktemp -d)
    mkdir "$root"/{bin,modules,proc,dev,host,changes,root}
    cp /bin/busybox "$root/bin/"
    install -m 755 "$script_directory/init.sh" "$root/init"
    echo "$kernel/lib/modules" >"$root/module-directory"
    modprobe -d "$kernel" -S "$version" -a --show-depends virtio_pci 9pnet_virtio 9p overlay |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            cp "$module" "$root/modules"
            basename "$module"
        done >"$root/module-order"
    (cd "$root" && find . | cpio -o -H newc --quiet) >initrd.new
    mv initrd.new initrd
    rm -r "$root"
}

[ -e vmlinuz ] || unpack_kernel
if [ "$(cat init.sum 2>/dev/null)" != "$(cksum <"$script_directory/init.sh")" ]; then
    build_initrd
    cksum <"$script_directory/init.sh" >init.sum
fi
