#!/bin/bash
# usage: setup.sh build|test|arm|vm|lint|bench|deb|debian13|home_assistant...
# Installs what each job needs and this Debian or Raspberry Pi OS machine lacks.
set -euo pipefail
cd "$(dirname "$0")/.."
export RIG=${RIG:-$HOME/.cache/pisight-rig}
export PATH=$HOME/.cargo/bin:$RIG/node/bin:$PATH
rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
node_version=26.15.1
arm_target=aarch64-unknown-linux-gnu
rustup_timeout=120s
libraries=(libc6-dev libgstreamer1.0-dev libgstreamer-plugins-base1.0-dev libgstrtspserver-1.0-dev
    libsqlite3-dev libturbojpeg0-dev gstreamer1.0-plugins-{base,good,bad,ugly})

fail() {
    echo "error: $*" >&2
    exit 1
}

run_as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

is_installed() {
    [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -cx installed)" != 0 ]
}

install_packages() {
    local missing=() package
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    echo "Installing ${missing[*]}"
    run_as_root apt-get -qq update
    run_as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq --no-install-recommends install "${missing[@]}"
}

# Debian starts a server as it installs it, but the tests only need its programs.
install_server() {
    is_installed "$1" && return
    install_packages "$1"
    if [ -d /run/systemd/system ]; then
        run_as_root systemctl disable --now "$1"
    fi
}

# Runs a command unless it has already succeeded with the same arguments.
run_once() {
    local stamp=$RIG/$1.done
    shift
    mkdir -p "$RIG"
    (
        flock 9
        [ "$(cat "$stamp" 2>/dev/null)" != "$*" ] || exit 0
        "$@"
        echo "$*" >"$stamp"
    ) 9>"$stamp.lock"
}

has_required_rust() {
    local version
    version=$(rustc --version 2>/dev/null | cut -d' ' -f2) &&
        dpkg --compare-versions "$version" ge "$rust_version"
}

setup_build() {
    command -v apt-get >/dev/null || fail "this script knows only Debian; see tools/setup.sh for what to install"
    [ "$(getconf LONG_BIT)" = 64 ] || fail "pisight needs a 64-bit system; install the 64-bit Raspberry Pi OS"
    install_packages ca-certificates curl gcc pkg-config libclang-dev "${libraries[@]}" \
        gstreamer1.0-{libav,libcamera} libcamera-ipa libx11-6 libxcursor1
    has_required_rust && return
    echo "Installing Rust, since pisight needs $rust_version or later"
    if ! command -v rustup >/dev/null; then
        curl --proto =https -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path --profile minimal
    else
        # For this directory only, so that other projects keep their toolchain.
        rustup toolchain install stable --profile minimal
        rustup override set stable
    fi
}

setup_test() {
    install_packages ffmpeg sqlite3 imagemagick xvfb xdotool evilwm openssl chromium chromium-driver \
        gstreamer1.0-tools mosquitto-clients libfaketime curl jq python3 rclone tzdata \
        debian-archive-keyring
    run_once ntfy tools/unpack-ntfy.sh "$RIG/ntfy"
    install_server mosquitto
    command -v promtool >/dev/null || install_server prometheus
    # From Debian 13 on it has a package of its own.
    command -v promtool >/dev/null || install_packages promtool
}

setup_arm() {
    install_packages qemu-user
    [ "$(uname -m)" != aarch64 ] || return 0
    install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    run_once sysroot tools/arm64-sysroot.sh "$RIG/sysroot" "${libraries[@]}"
    [ ! -d "$(rustc --print target-libdir --target $arm_target)" ] || return 0
    # rustup hangs when its server is unreachable, so it is not retried once the fallback exists.
    if [ ! -d "$RIG/cross-rust/bin" ]; then
        timeout "$rustup_timeout" rustup target add $arm_target && return
        echo "rustup cannot add $arm_target; using Debian's compiler for arm64"
    fi
    install_packages patchelf debian-archive-keyring
    # With the version as an argument, so that a new requirement fetches the compiler again.
    run_once cross-rust env "REQUIRED_RUST=$rust_version" tools/cross-rust.sh "$RIG/cross-rust"
}

setup_vm() {
    [ "$(uname -m)" = x86_64 ] || fail "the virtual machine needs an x86-64 host"
    install_packages qemu-system-x86 busybox-static cpio kmod xz-utils v4l-utils fbset udev systemd \
        kbd e2fsprogs libcamera-tools
    tools/vm/setup.sh
}

# Debian's own is too old.
install_node() {
    local version archive
    version=$(node --print process.versions.node 2>/dev/null) &&
        dpkg --compare-versions "$version" ge "${node_version%%.*}" && return
    echo "Installing Node.js $node_version in $RIG/node"
    install_packages ca-certificates curl libatomic1
    archive=node-v$node_version-linux-$(dpkg --print-architecture | sed s/amd64/x64/).tar.gz
    rm -rf "$RIG/node"
    mkdir -p "$RIG/node"
    curl --proto =https -fsS "https://nodejs.org/dist/v$node_version/$archive" |
        tar -xz --strip-components=1 -C "$RIG/node"
    hash -r
}

setup_lint() {
    install_packages git shellcheck python3-venv
    cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
    cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
    [ -x "$RIG/lint/bin/pip" ] || python3 -m venv "$RIG/lint"
    run_once lint "$RIG/lint/bin/pip" install -q ruff==0.17.8 mypy==2.5.0
    install_node
    [ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --silent
}

setup_bench() {
    install_packages python3-venv llvm-19 libgl1 time
    [ -x "$RIG/ultralytics/bin/pip" ] || python3 -m venv "$RIG/ultralytics"
    run_once ultralytics "$RIG/ultralytics/bin/pip" install -q ultralytics==8.4.255 onnx==1.24.0 onnxruntime==1.32.0 \
        openvino==2026.5.1 lap==0.5.14
    [ -x "$RIG/peers/bin/pip" ] || python3 -m venv "$RIG/peers"
    # As arguments, so that a change to the list installs it again.
    local requirements
    mapfile -t requirements <tools/bench/requirements.txt
    run_once peers "$RIG/peers/bin/pip" install -q "${requirements[@]}"
    # Their declared dependencies, PyTorch and a second OpenCV, are not needed.
    run_once ncnn "$RIG/peers/bin/pip" install -q --no-deps ncnn==1.0.20261020 pnnx==20261020 \
        supervision==0.34.4 trackers==2.6.1 trackeval==1.3.0
}

# The other packages are those that its MQTT integration and that integration's camera import.
setup_home_assistant() {
    local python=${PYTHON:-python3.14} environment=$RIG/home-assistant
    if [ ! -x "$environment/bin/pip" ]; then
        command -v "$python" >/dev/null || fail "Home Assistant needs Python 3.14; set PYTHON to its path"
        "$python" -m venv "$environment"
    fi
    run_once home-assistant "$environment/bin/pip" install -q homeassistant==2027.1.0 paho-mqtt==2.1.0 \
        aiohasupervisor==0.12.0 av==19.0.2 numpy==2.3.2 PyTurboJPEG==1.8.3
}

setup_deb() {
    install_packages dpkg-dev binutils patchelf
}

# A minimal root, with only those additions that Raspberry Pi OS Lite has too.
create_debian13_root() {
    run_as_root rm -rf --one-file-system "$RIG/debian13"
    run_as_root mmdebstrap --quiet --variant=minbase --include=systemd,udev,ca-certificates \
        --dpkgopt=force-unsafe-io trixie "$RIG/debian13" "$(tools/debian-mirror.sh)"
}

setup_debian13() {
    install_packages mmdebstrap debian-archive-keyring ffmpeg
    run_once debian13 create_debian13_root
}

for job; do
    "setup_$job"
done
