#!/bin/bash
# usage: test.sh ROOT PACKAGE
# Installs PACKAGE with apt's defaults in a copy of ROOT, which `tools/setup.sh debian13` creates.
# Then checks its size, and detects, records and serves from libcamera's virtual camera.
set -euo pipefail
if [ $$ != 1 ]; then
    # The namespaces end every process and mount with this script.
    command=(unshare --pid --fork --kill-child --mount-proc "$0" "$@")
    [ "$(id -u)" = 0 ] || command=(sudo "${command[@]}")
    exec "${command[@]}"
fi
project=$(realpath "$(dirname "$0")/../..")
max_package_count=200 max_megabytes=250
work=$(mktemp -d)
root=$work/root
trap 'umount -ql "$root/proc" || true; rm -rf --one-file-system "$work"' EXIT

fail() {
    echo "error: $*" >&2
    exit 1
}

# usage: assert_contains TEXT PATTERN
assert_contains() { grep -qE -- "$2" <<<"$1" || fail "expected /$2/ in: $1"; }

# usage: wait_until DESCRIPTION COMMAND...
wait_until() {
    local deadline=$((SECONDS + 90))
    until "${@:2}" >/dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || fail "timeout waiting for $1: $(cat "$work/run.log")"
        sleep 0.2
    done
}

run_apt() { DEBIAN_FRONTEND=noninteractive LC_ALL=C chroot "$root" apt-get -qq -o Dpkg::Use-Pty=0 "$@"; }

# Prints the number of installed packages and their size in MB.
measure_packages() {
    # shellcheck disable=SC2016 # dpkg-query expands the field.
    chroot "$root" dpkg-query -W -f '${Installed-Size}\n' |
        awk '{ kibibytes += $1 } END { print NR, int(kibibytes * 1024 / 1e6) }'
}

# As the service's user.
as_service=(chroot "$root" setpriv --reuid pisight --regid pisight --init-groups env -i
    PATH=/usr/bin HOME=/var/lib/pisight LD_PRELOAD=/shim.so PISIGHT_OFFLINE=1 PISIGHT_PASSWORD=test-password)
run_pisight() { "${as_service[@]}" pisight "$@" 2>&1; }

# usage: assert_error PATTERN ARGUMENT...
assert_error() {
    local output
    output=$(run_pisight "${@:2}") && fail "pisight ${*:2} succeeded"
    assert_contains "$output" "^error: .*$1"
}

find_first_video() { find "$root$1" -name '*.mp4' | sort | sed -n 1p; }

install_package() {
    local base_count base_megabytes count megabytes
    cp -a "$1" "$root"
    cp "$2" "$root/pisight.deb"
    cp /etc/resolv.conf "$root/etc/"
    mount -t proc proc "$root/proc"
    read -r base_count base_megabytes < <(measure_packages)
    run_apt update
    run_apt install /pisight.deb >"$work/apt.log" 2>&1 || fail "$(tail -n 30 "$work/apt.log")"
    read -r count megabytes < <(measure_packages)
    count=$((count - base_count)) megabytes=$((megabytes - base_megabytes))
    echo "installed $count packages, $megabytes MB (at $SECONDS s)"
    [ $count -le $max_package_count ] || fail "$count packages exceed the limit of $max_package_count"
    [ $megabytes -le $max_megabytes ] || fail "$megabytes MB exceed the limit of $max_megabytes MB"

    chroot "$root" install -d -o pisight /var/lib/pisight
    cp "$project/pipeline/src/test_scene/detector.onnx" "$root/model.onnx"
    gcc -shared -fPIC -o "$root/shim.so" "$project/tools/debian13/virtual_camera_shim.c"
    install -m 666 /dev/null "$root/dev/udmabuf"
}

# usage: define_camera FRAME_DIRECTORY
define_camera() {
    install -D -m 644 /dev/stdin "$root/usr/share/libcamera/pipeline/virtual/virtual.yaml" <<END
"Virtual0":
  supported_formats: [{ width: 640, height: 360, frame_rates: [30] }]
  frames: { path: "$1" }
END
}

test_optional_packages_are_named() {
    local report
    report=$(run_pisight doctor --source test --model /model.onnx) || true
    assert_contains "$report" '^warn +GStreamer .*gstreamer1.0-libav.*libgstrtspserver-1.0-0'
    assert_contains "$report" '^ok +test scene'
    assert_error 'apt install libgstrtspserver-1.0-0' run --source test --rtsp 127.0.0.1:0 --duration 1s
    ffmpeg -nostdin -v error -f lavfi -i testsrc=duration=1 -pix_fmt yuv420p "$root/video.mp4"
    assert_error 'apt install gstreamer1.0-libav' detect --model /model.onnx /video.mp4
}

test_libcamera_errors_are_reported() {
    local run=(run --source libcamera --model /model.onnx --duration 1s)
    assert_error 'no such camera; check its cable' "${run[@]}"
    assert_error '/missing.json.*No such file' "${run[@]}" --tuning-file /missing.json
    define_camera /missing.jpg
    assert_error 'libcamera: .*/missing.jpg' "${run[@]}"
}

# The camera shows each file four times, so the first two files are its eight start-up frames.
test_startup_frames_are_skipped() {
    local luma_values
    mkdir "$root/startup"
    ffmpeg -nostdin -v error -f lavfi -i "color=white:size=640x360,drawbox=color=black:t=fill:enable='lt(n,2)'" \
        -frames:v 200 -pix_fmt yuvj420p "$root/startup/%04d.jpg"
    define_camera /startup
    run_pisight run -q --source libcamera --model /model.onnx --no-overlay --duration 3s --record /tmp/startup
    luma_values=$(ffmpeg -nostdin -v error -i "$(find_first_video /tmp/startup)" -s 1x1 -pix_fmt gray -f rawvideo - |
        od -An -v -tu1 -w1 | sort -nu | xargs)
    assert_contains "$luma_values" '^2[0-9]{2}\b'
}

create_scene_frames() {
    run_pisight run -q --source test --resolution 640x360 --no-overlay --duration 6s --record /tmp/scene
    mkdir "$root/frames"
    ffmpeg -nostdin -v error -i "$(find_first_video /tmp/scene)" -r 7.5 -q:v 2 "$root/frames/%04d.jpg"
}

test_main_job() {
    local pid url events
    echo '{}' >"$root/etc/pisight/noir.json"
    "${as_service[@]}" pisight run --config /etc/pisight/config.toml --source libcamera --model /model.onnx \
        --tuning-file /etc/pisight/noir.json --web 127.0.0.1:0 >"$work/run.log" 2>&1 &
    pid=$!
    wait_until "the web server" grep -q http:// "$work/run.log"
    url=$(grep -om1 'http://[^ /]*' "$work/run.log")
    request() { curl -fsS --noproxy '*' -u pisight:test-password "$url$1"; }
    has_event() { request /api/events | grep -E '"(person|car|bird|dog)"'; }
    wait_until "an event" has_event
    assert_contains "$(request /snapshot.jpg | ffprobe -v error -show_entries stream=width,height -of csv -)" 640,360
    assert_contains "$(request /)" '<title>'
    has_video() {
        ffprobe -v error -count_frames -show_entries stream=codec_name,width,height,nb_read_frames \
            -of csv "$(find_first_video /var/lib/pisight/recordings)" 2>&1 | grep -E '^stream,h264,640,360,[1-9][0-9]+$'
    }
    wait_until "a recording" has_video
    kill -TERM $pid
    wait $pid || fail "exit status $?: $(cat "$work/run.log")"

    events=$(run_pisight events --record /var/lib/pisight/recordings)
    assert_contains "$events" 'person|car|bird|dog'
    has_video >/dev/null || fail "the finished recording does not play"
}

install_package "$@"
test_optional_packages_are_named
test_libcamera_errors_are_reported
test_startup_frames_are_skipped
create_scene_frames
define_camera /frames
test_main_job
echo "Debian 13: all passed in $SECONDS s"
