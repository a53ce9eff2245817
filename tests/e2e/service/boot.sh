#!/bin/sh
# boot.sh ROOT SCRATCH CGROUP: runs systemd as PID 1 of new namespaces, on a throwaway overlay of ROOT.
# SCRATCH/shared appears as /rig. The machine has no network but its own loopback, and ends with this process.
set -eu
root=$1 scratch=$2

if [ $$ != 1 ]; then
  echo $$ >"$3/cgroup.procs"
  exec setpriv --pdeathsig KILL unshare --pid --mount --net --uts --ipc --cgroup --fork --kill-child "$0" "$@"
fi

read -r outer_pid _ </proc/self/stat
mount -t tmpfs tmpfs "$scratch/layers"
cd "$scratch/layers"
mkdir upper work merged
mount -t overlay overlay -o "lowerdir=$root,upperdir=upper,workdir=work" merged
cd merged
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs dev
for node in null zero full random urandom tty; do
  touch "dev/$node"
  mount --bind "/dev/$node" "dev/$node"
done
# Plain files, so that the machine neither reads nor writes the real kernel's log.
touch dev/kmsg dev/console
ln -s /proc/self/fd dev/fd
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
mkdir rig old
mount --bind "$scratch/shared" rig

# Nothing of the machine's may set up the kernel that it shares.
for unit in sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount sys-fs-fuse-connections.mount \
  dev-hugepages.mount proc-sys-fs-binfmt_misc.automount systemd-binfmt.service systemd-sysctl.service \
  systemd-modules-load.service modprobe@.service systemd-pstore.service systemd-random-seed.service \
  systemd-journald-audit.socket getty.target timers.target; do
  ln -sf /dev/null "etc/systemd/system/$unit"
done
printf '[Journal]\nReadKMsg=no\nAudit=\nStorage=volatile\n' >etc/systemd/journald.conf
echo "127.0.0.1 localhost" >etc/hosts
# The image is made with services forbidden to start.
rm -f usr/sbin/policy-rc.d

pivot_root . old
umount --lazy /old
# As systemd makes it on a real host.
mount --make-rshared /
echo "$outer_pid" >/rig/init.pid
exec setpriv --bounding-set -sys_module,-sys_time,-sys_rawio,-sys_boot \
  env -i container=rig /lib/systemd/systemd --unit=multi-user.target
