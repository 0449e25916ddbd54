# In a guest: runs a one-liner and a tool from each package that is unpacked in $unpacked.
set -e
cd "$unpacked"

try() {
    local target='/proc/self/exe --version'
    "$@" -e 't:syscalls:sys_enter_write /pid == cpid/ { @writes = count(); }' -c "$target" |
        grep -x '@writes: 1'
    "$@" syscount --syscall write -- $target | grep -E '^write +1$'
}

try_alone() {
    for part in proc sys dev; do
        mkdir -p "$1/$part"
        mount --rbind "/$part" "$1/$part"
    done
    try chroot "$@"
}

if [ -d deb ]; then
    try deb/usr/bin/sonde
    try_alone bundle/rootfs /usr/bin/sonde
fi
if [ -d static ]; then
    try_alone static /sonde
fi
