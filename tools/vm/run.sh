#!/bin/bash
# Runs a bash script as root in a virtual machine with a real kernel, and exits with its status.
#
#     run.sh [--systemd] [--disk IMAGE] [--limit SECONDS] SCRIPT DIRECTORY
#
# The guest sees the host's files but cannot change them, except for DIRECTORY, which is its /out and
# working directory. IMAGE is its /dev/vda. It has no network but loopback. The script may call:
#
#     shot NAME    saves the screen as DIRECTORY/NAME.ppm
#     power_cut    kills the machine immediately; the exit status is then 137
set -euo pipefail
script_directory=$(dirname "$(realpath "$0")")
rig=${RIG:-$HOME/.cache/pisight-rig}/vm
# On a loaded host the timer interrupt is late, and the kernel's timer check would panic.
kernel_arguments="console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off cryptomgr.notests no_timer_check"
timeout_seconds=600
disk_options=()
while [[ $1 == --* ]]; do
    case $1 in
    --systemd) kernel_arguments+=" guest.systemd systemd.show_status=0" ;;
    # A power cut leaves the host's cache intact, so the guest need not wait for the host's disk.
    --disk) disk_options+=(-drive "file=$2,format=raw,if=virtio,cache=unsafe") && shift ;;
    --limit) timeout_seconds=$2 && shift ;;
    *) echo "unknown option $1" >&2 && exit 2 ;;
    esac
    shift
done
directory=$(realpath -m "$2")
"$script_directory/setup.sh"

mkdir -p "$directory"
rm -f "$directory"/.{status,monitor.in,monitor.out}
mkfifo "$directory"/.monitor.{in,out}
cp "$1" "$directory/.script"
# Scanning GStreamer's plugins through the shared file system would take the guest a minute.
GST_REGISTRY=$rig/gstreamer-registry gst-inspect-1.0 --exists fakesink
cat >"$directory/.start" <<END
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run PISIGHT_OFFLINE=1
export GST_REGISTRY='$rig/gstreamer-registry' GST_REGISTRY_UPDATE=no
shot() { rm -f /out/.shot; echo "@@shot \$1" >/dev/ttyS0; until [ -e /out/.shot ]; do sleep 0.2; done; }
power_cut() { echo "@@cut"; sleep 60; }
export -f shot power_cut
cd /out
bash /out/.script
echo \$? >/out/.status
sync
busybox poweroff -f
END

# Nested KVM hangs on some cloud machines, so it is used only if VM_ACCEL=kvm asks for it.
# With two emulated CPUs the kernel sometimes hangs during boot.
timeout --foreground "$timeout_seconds" qemu-system-x86_64 "${disk_options[@]}" \
    -accel "${VM_ACCEL:-tcg}" -cpu max -smp 1 -m 2G \
    -nodefaults -nic none -display none -no-reboot -device VGA -serial stdio \
    -monitor "pipe:$directory/.monitor" -pidfile "$directory/.pid" \
    -kernel "$rig/vmlinuz" -initrd "$rig/initrd" -append "$kernel_arguments" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,path=$directory,mount_tag=out,security_model=none" </dev/null |
    while IFS= read -r line; do
        line=${line%$'\r'}
        case $line in
        # The monitor runs commands in order, so the second file shows that the first is complete.
        *"@@shot "*) printf 'screendump %s\n' "$directory/${line##* }.ppm" "$directory/.shot" >"$directory/.monitor.in" ;;
        *"@@cut") kill -KILL "$(cat "$directory/.pid")" ;;
        *) echo "$line" ;;
        esac
    done
[ -e "$directory/.status" ] || { echo "the virtual machine stopped before its script did" >&2 && exit 1; }
exit "$(cat "$directory/.status")"
