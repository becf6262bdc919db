#!/bin/bash
# usage: test.sh native|cortex-a76|cortex-a72 cargo test ... --
# Runs tests, then lists those that lacked their data, and fails if a kernel set that the CPU can
# run went untested. Under CI=true a skipped test is a failure too.
set -euo pipefail
cpu=$1
shift
log=$(mktemp)
trap 'rm -f "$log"' EXIT

# Judged from the CPU's flags, so that a fault in pisight's own detection cannot hide a set.
list_runnable_kernel_sets() {
    has_flags() {
        for flag; do grep -qw "$flag" /proc/cpuinfo || return; done
    }
    echo scalar
    case $cpu in
    cortex-a76) echo neon neon-fp16 ;;
    cortex-a72) echo neon ;;
    native)
        if has_flags asimd; then echo neon; fi
        if has_flags asimdhp asimddp; then echo neon-fp16; fi
        if has_flags avx2 fma f16c; then echo avx2; fi
        if has_flags avx512f avx512bw avx512vl avx512_vnni avx512_bf16; then echo avx512; fi
        ;;
    esac
}

PISIGHT_OFFLINE=1 "$@" --show-output | tee "$log"

status=0
for set in $(list_runnable_kernel_sets); do
    if grep -qE "kernel set tested: $set\$" "$log"; then
        echo "$cpu: the $set kernels were tested"
    else
        echo "error: the $set kernels can run on $cpu, but no test ran them" >&2
        status=1
    fi
done
if grep -q '^skipped:' "$log"; then
    echo "Skipped for want of test data (set PISIGHT_TEST_DATA):"
    awk '/^---- .* stdout ----$/ { test = $2 } /^skipped:/ { print "    " test }' "$log" | sort -u
    [ "${CI:-}" != true ] || status=1
fi
exit $status
