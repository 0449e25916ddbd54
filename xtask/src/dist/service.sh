# In a guest: installs the .deb $deb, and runs its service under a real systemd.
set -e
[ "$SONDE_GUEST" = 1 ]
rm -rf /etc/systemd/system/* /usr/sbin/policy-rc.d
dpkg --install --no-triggers --force-confnew "$deb"

# So that systemd starts nothing else.
for target in sysinit basic; do
    echo '[Unit]' >/etc/systemd/system/$target.target
    rm -rf /lib/systemd/system/$target.target.wants
done
container=guest unshare --pid --fork --mount-proc /lib/systemd/systemd --unit=basic.target &
until [ -S /run/systemd/private ]; do kill -0 $!; sleep 1; done
read -r systemd <"/proc/$!/task/$!/children" || true
inside() { nsenter --target "$systemd" --pid --mount "$@"; }
trap 'inside journalctl --no-pager --output=cat --unit sonde' EXIT
inside systemctl start systemd-journald

answers() {
    for _ in $(seq 20); do
        curl --silent --noproxy '*' "127.0.0.1:9435$1" | grep -E -m1 "$2" && return
        sleep 1
    done
    curl --silent --noproxy "*" "127.0.0.1:9435$1" | tail -20
    false
}
[ "$(inside systemctl is-enabled sonde)" = disabled ]
inside systemctl start sonde
inside setpriv --reuid=65534 /usr/bin/python3 -c '
import os
def ask_for_ever() -> None:
    while True: os.getppid()
ask_for_ever()' &
answers /metrics sonde_runqlat_latency_seconds_count
answers '/profile?format=folded' 'ask_for_ever.*do_syscall_64'
inside systemctl reload sonde
answers /metrics 'sonde_serve_up.* 1'
inside dpkg --remove --no-triggers sonde
[ "$(inside systemctl show sonde --value --property=ActiveState)" = inactive ]
[ "$(inside systemctl show sonde --value --property=Result)" = success ]
echo 'The service ran, reloaded and stopped.'
