#!/bin/bash
# usage: [QEMU_CPU=cortex-a72] for-arm.sh COMMAND...
# Runs COMMAND with cargo set up to build for aarch64, and to run the result on an emulated Pi 5
# (the default) or Pi 4. `tools/setup.sh arm` installs what this needs.
set -euo pipefail
rig=${RIG:-$HOME/.cache/pisight-rig}
export QEMU_CPU=${QEMU_CPU:-cortex-a76}

if [ "$(uname -m)" = aarch64 ]; then
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64
    exec "$@"
fi

if [ ! -d "$(rustc --print target-libdir --target aarch64-unknown-linux-gnu)" ]; then
    # The compiler from cross-rust.sh may be older than `rust-version`.
    export PATH=$rig/cross-rust/bin:$PATH
    if [ "$1" = cargo ]; then
        set -- cargo "$2" --ignore-rust-version "${@:3}"
    fi
fi
sysroot=$rig/sysroot
libraries=$sysroot/usr/lib/aarch64-linux-gnu
export CARGO_BUILD_TARGET=aarch64-unknown-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS="-Clink-arg=--sysroot=$sysroot \
-Clink-arg=-Wl,-rpath-link,$libraries:$sysroot/lib/aarch64-linux-gnu"
# GStreamer cannot start its arm64 plugin scanner from inside the emulator.
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L $sysroot \
-E GST_REGISTRY_FORK=no -E GST_REGISTRY=$sysroot.gst-registry \
-E GST_PLUGIN_SYSTEM_PATH=$libraries/gstreamer-1.0"
export PKG_CONFIG_SYSROOT_DIR_aarch64_unknown_linux_gnu=$sysroot
export PKG_CONFIG_LIBDIR_aarch64_unknown_linux_gnu=$libraries/pkgconfig:$sysroot/usr/share/pkgconfig
export BINDGEN_EXTRA_CLANG_ARGS_aarch64_unknown_linux_gnu=--sysroot=$sysroot
exec "$@"
