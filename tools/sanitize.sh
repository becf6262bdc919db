#!/bin/bash
# usage: sanitize.sh [address|thread]...
# Runs the detector's tests under the sanitizers. Needs rustup.
set -euo pipefail
cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/sanitized
host=$(rustc --print host-tuple)
tests=(--locked --package pisight-inference --lib --target "$host")

rustup component add --toolchain nightly rust-src ||
    rustup toolchain install nightly --profile minimal --component rust-src
[ $# != 0 ] || set -- address thread
for sanitizer; do
    case $sanitizer in
    address) RUSTFLAGS=-Zsanitizer=address cargo +nightly test "${tests[@]}" ;;
    # ThreadSanitizer needs an instrumented standard library, for its locks.
    thread) RUSTFLAGS=-Zsanitizer=thread cargo +nightly test -Zbuild-std "${tests[@]}" ;;
    *) echo "unknown sanitizer $sanitizer; expected address or thread" >&2 && exit 2 ;;
    esac
done
