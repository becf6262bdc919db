#!/bin/busybox sh
# shellcheck shell=sh
# The guest's first process. Its root is the host's, read-only, under a tmpfs overlay.
/bin/busybox --install -s /bin
mount -t proc proc /proc
while read -r module; do insmod "/modules/$module"; done </module-order

options_9p=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options_9p,ro,cache=loose host /host
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work /changes/units
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work overlay /root
mkdir -p /root/out /root/usr/lib/modules
mount -t 9p -o $options_9p,cache=mmap out /root/out
ln -sfn "$(cat /module-directory)/$(uname -r)" "/root/usr/lib/modules/$(uname -r)"
mount -t devtmpfs devtmpfs /root/dev
mount -t tmpfs tmpfs /root/run

if ! grep -q guest.systemd /proc/cmdline; then
    mount -t proc proc /root/proc
    mount -t sysfs sysfs /root/sys
    ip link set lo up
    exec switch_root /root /bin/bash /out/.start
fi

# Disables the host's services and mounts, and the units that would scan its files.
rm -f /root/.dockerenv
: >/root/etc/fstab
mount --bind /changes/units /root/etc/systemd/system
for unit in tmpfiles-setup journal-flush update-done journal-catalog-update binfmt; do
    ln -s /dev/null "/changes/units/systemd-$unit.service"
done
ln -s /dev/null /changes/units/ldconfig.service
cat >/changes/units/guest.target <<END
[Unit]
Requires=basic.target guest.service
After=basic.target
END
cat >/changes/units/guest.service <<END
[Service]
ExecStart=/bin/bash /out/.start
StandardOutput=tty
TTYPath=/dev/ttyS0
END
exec switch_root /root /lib/systemd/systemd --unit=guest.target
