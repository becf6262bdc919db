# shellcheck shell=bash
# Runs in the virtual machine, under systemd: the package lifecycle, from install to purge.
set -euo pipefail
trap '[ $? = 0 ] || { cat dpkg.log; journalctl --no-pager -n 60 -u "pisight*"; exit 1; }' EXIT
export SYSTEMD_COLORS=0
recordings=/mnt/usb/recordings

# usage: wait_until DESCRIPTION COMMAND...
wait_until() {
    local deadline=$((SECONDS + 120))
    until "${@:2}" >/dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || { echo "timed out waiting for $1" && return 1; }
        sleep 1
    done
    echo "$SECONDS s: $1"
}
get_property() { systemctl show --value -p "$2" "$1"; }
has_property() { [[ $(get_property "$1" "$2") == *$3* ]]; }
search_journal() { journalctl -q -u pisight "$@" | grep .; }
has_recordings() { [ "$(find "$recordings" -name '*.mp4' -size +1k | wc -l)" -ge "$1" ]; }
# usage: has_color_bars NAME. Only the camera's 75% bars have samples near 191.
has_color_bars() {
    shot "$1"
    [ $(($(tr -cd '\260-\310' <"$1.ppm" | wc -c) * 4)) -gt "$(stat -c %s "$1.ppm")" ]
}
is_mostly_black() {
    shot "$1"
    [ $(($(tr -d '\0' <"$1.ppm" | wc -c) * 100)) -lt "$(stat -c %s "$1.ppm")" ]
}
assert_units_stopped() {
    for unit in display-manager getty@tty1 pisight; do
        if systemctl is-active $unit; then return 1; fi
    done
}
wait_for_units() {
    for unit in display-manager getty@tty1 pisight; do
        wait_until "$unit to restart" systemctl is-active $unit
    done
}

# A short watchdog, a stub display manager, and a drive that is mounted later.
mkdir -p /etc/systemd/system/pisight.service.d /mnt/usb
cat >/etc/systemd/system/pisight.service.d/test.conf <<END
[Service]
WatchdogSec=15
RestartSec=3
Environment=PISIGHT_OFFLINE=1 GST_REGISTRY=/run/gstreamer-registry GST_REGISTRY_UPDATE=no
END
cp -r /etc/systemd/system/pisight{,-demo}.service.d
cp -r /etc/systemd/system/pisight{,@}.service.d
install -m 644 "$GST_REGISTRY" /run/gstreamer-registry
printf '[Service]\nExecStart=/bin/sleep infinity\n' >/etc/systemd/system/display-manager.service
printf '[Unit]\nWants=display-manager.service\n' >/etc/systemd/system/graphical.target

# Reading the host's list of files would take a minute. The host checks the dependencies.
mount -t tmpfs packages /var/lib/dpkg
rm -f /usr/sbin/policy-rc.d
dpkg --force-depends -i pisight.deb 2>dpkg.log
systemctl is-enabled pisight
wait_until "a missing model to be logged at error priority" search_journal -p err -g "cannot download"
pisight password | grep -qF "$(cat /var/lib/pisight/password)"

mount -t tmpfs drive /mnt/usb
install -d -o pisight "$recordings"
install -m 644 model.onnx /etc/pisight/
cat >/etc/pisight/config.toml <<END
model = "model.onnx"
size = "64"
resolution = "320x180"
fps = 5
# The driver would write text over half of its color bars.
control = "osd_text_mode=2"
record = "$recordings"
web = "127.0.0.1:8080"
END
wait_until "a start with no camera" has_property pisight StatusText "no signal"
for unit in pisight pisight-demo pisight@second; do
    systemd-analyze security --threshold=30 --no-pager "$unit.service" | tail -n 1
done
pid=$(get_property pisight MainPID)
[ "$(stat -c %U "/proc/$pid")" = pisight ]

modprobe vivid n_devs=1 node_types=0x1 num_inputs=1 input_types=0
wait_until "frames from a hot-plugged camera" has_property pisight StatusText 320x180
wait_until "a recording" has_recordings 1
curl -fsS -u "pisight:$(cat /var/lib/pisight/password)" -o snapshot.jpg http://127.0.0.1:8080/snapshot.jpg

echo vivid.0 >/sys/bus/platform/drivers/vivid/unbind
wait_until "no signal after an unplug" has_property pisight StatusText "no signal"
wait_until "the driver to unload" modprobe -r vivid
modprobe vivid n_devs=1 node_types=0x1 num_inputs=1 input_types=0
wait_until "frames after a replug" has_property pisight StatusText 320x180
[ "$(get_property pisight MainPID)" = "$pid" ]

# Runs as the service user, as the manual describes. The closed pipe ends it before its slow checks.
{
    setpriv --reuid pisight --regid pisight --init-groups env GST_REGISTRY=/run/gstreamer-registry \
        pisight doctor --config /etc/pisight/config.toml || true
} | grep -m 1 -F "no camera or display device is inaccessible"

recording_count=$(find "$recordings" -name '*.mp4' | wc -l)
kill -STOP "$pid"
wait_until "the watchdog" search_journal -g "Watchdog timeout"
wait_until "a further recording" has_recordings $((recording_count + 1))
wait_until "frames after the restart" has_property pisight StatusText 320x180
[ "$(get_property pisight MainPID)" != "$pid" ]

modprobe bochs
systemctl start graphical.target getty@tty1
systemctl start pisight-demo
wait_until "frames on the display" has_property pisight-demo StatusText 320x180
assert_units_stopped
wait_until "color bars on the screen" has_color_bars demo
systemctl stop pisight-demo
wait_for_units
wait_until "the text console on the screen" is_mostly_black console

systemctl start pisight-demo
systemctl stop pisight-demo
systemctl start pisight-demo
wait_until "frames after a quick stop and start" has_property pisight-demo StatusText 320x180
assert_units_stopped

# A crash does not restore the stopped units, but a stop before the restart does.
printf '[Service]\nRestartSec=1h\n' >/etc/systemd/system/pisight-demo.service.d/wait.conf
systemctl daemon-reload
systemctl kill --signal KILL pisight-demo
wait_until "the restart delay" has_property pisight-demo SubState auto-restart
assert_units_stopped
systemctl is-active pisight-hand-back
systemctl stop pisight-demo
wait_for_units

# An invalid setting also restores them, and is not retried.
desktop=$(get_property display-manager InvocationID)
echo 'invalid = 1' >>/etc/pisight/config.toml
systemctl start pisight-demo && exit 1
wait_until "the desktop after the invalid setting" systemctl is-active display-manager
[ "$(get_property display-manager InvocationID)" != "$desktop" ]
wait_until "the recorder to reject the same setting" has_property pisight ExecMainStatus 2

# An instance of the template reads its own settings file.
install -m 644 /etc/pisight/{config,second}.toml
sed -i /^invalid/d /etc/pisight/second.toml
systemctl start pisight@second
wait_until "frames in the instance" has_property pisight@second StatusText 320x180
systemctl stop pisight@second
# systemd unloads a stopped instance, but keeps a failed one.
[ "$(get_property pisight@second Result) $(get_property pisight@second ExecMainStatus)" = "success 0" ]

cp -r "$recordings" /var/lib/pisight/
dpkg --purge pisight 2>dpkg.log
[ ! -e /usr/bin/pisight ]
diff -r "$recordings" /var/lib/pisight/recordings
cp -r "$recordings" /out/
