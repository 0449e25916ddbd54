#!/busybox sh
# The guest's first process. Any failure ends it, and so the guest.
set -e
/busybox mkdir /bin
/busybox --install -s /bin

while read -r module; do insmod "/$module"; done </load-order

share() { mount -t 9p -o "trans=virtio,version=9p2000.L,msize=262144,$3" "$1" "$2"; }
mkdir /lower /memory /guest
share root /lower ro,cache=loose
mount -t tmpfs memory /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/lower,upperdir=/memory/upper,workdir=/memory/work root /guest

# Another architecture's programs take the place of this machine's.
system=$(cat /system)
if [ "$system" != / ]; then
    for name in usr etc; do
        mkdir "/memory/$name" "/memory/$name.work"
        mount -t overlay "$name" "/guest/$name" \
            -o "lowerdir=/lower$system/$name,upperdir=/memory/$name,workdir=/memory/$name.work"
    done
    cp /lower/etc/passwd /lower/etc/group /lower/etc/hosts /guest/etc/
    chroot /guest /sbin/ldconfig
fi

while read -r type folder; do
    mkdir -p "/guest$folder"
    mount -t "$type" "$type" "/guest$folder"
done <<MOUNTS
proc /proc
sysfs /sys
debugfs /sys/kernel/debug
tracefs /sys/kernel/tracing
bpf /sys/fs/bpf
cgroup2 /sys/fs/cgroup
devtmpfs /dev
devpts /dev/pts
tmpfs /dev/shm
tmpfs /run
MOUNTS
ln -s /proc/self/fd /guest/dev/fd
ln -s fd/0 /guest/dev/stdin
ln -s fd/1 /guest/dev/stdout
ln -s fd/2 /guest/dev/stderr
ip link set lo up

# So that modprobe finds this kernel's modules.
mkdir -p /guest/usr/lib/modules
ln -sfn "$(cat /modules-folder)" "/guest/usr/lib/modules/$(uname -r)"

mkdir /guest/run/job
share job /guest/run/job cache=none
cp /busybox /guest/run/
export SONDE_GUEST=1
exec switch_root /guest /bin/bash -c '
    cd /run/job
    bash ./command </dev/null >>stdout 2>>stderr
    echo $? >status
    /run/busybox reboot -f -n'
