#!/bin/bash
# hosts.sh RANKS_PER_HOST COMMAND...
#
# Runs one mpiexec over three hosts, h1 to h3. Each is a network namespace with its own name, /dev/shm and
# TMPDIR, and the bridge between them leads nowhere else. When the file named by CUT_WHEN appears, h3 loses its link.
# Needs root.
set -eu
if [ -z "${HOSTS_STATE:-}" ]; then
    HOSTS_STATE=$(mktemp -d)
    export HOSTS_STATE
    trap 'rm -rf "$HOSTS_STATE"' EXIT
    unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" "$@"
    exit
fi
each=$1 subnet=10.77.0
shift

mkdir -p /run/netns
mount -t tmpfs netns /run/netns
ip link set lo up
# Left to itself a bridge borrows the address of a port, and a cut of that port would then part the wrong hosts.
ip link add switch address 02:00:00:00:00:01 up type bridge
ip address add $subnet.254/24 dev switch
printf '127.0.0.1 localhost\n%s %s\n' $subnet.254 "$(hostname)" >"$HOSTS_STATE/hosts"
for n in 1 2 3; do
    ip netns add h$n
    ip link add port$n up master switch type veth peer name eth0 netns h$n
    ip -n h$n -batch - <<<"address add $subnet.$n/24 dev eth0"$'\nlink set eth0 up\nlink set lo up'
    echo "$subnet.$n h$n" >>"$HOSTS_STATE/hosts"
done
mount --bind "$HOSTS_STATE/hosts" /etc/hosts
# Process ids repeat from run to run here, and Open MPI will not start over the files of a killed namesake.
export TMPDIR=$HOSTS_STATE/tmp
mkdir "$TMPDIR"{,-h1,-h2,-h3}

# Stands in for ssh.
cat >"$HOSTS_STATE/login" <<'LOGIN'
#!/bin/bash
until [[ $1 != -* ]]; do shift; done
export TMPDIR=$HOSTS_STATE/tmp-$1
exec ip netns exec "$1" unshare --uts --ipc --mount sh -c "hostname $1; mount -t tmpfs shm /dev/shm; ${*:2}"
LOGIN
chmod +x "$HOSTS_STATE/login"

if [ -n "${CUT_WHEN:-}" ]; then
    (until [ -e "$CUT_WHEN" ]; do sleep 0.1; done; ip link set port3 nomaster) &
fi
hosts=h1:$each,h2:$each,h3:$each
if mpiexec --version | grep -q HYDRA; then
    options=(-launcher ssh -launcher-exec "$HOSTS_STATE/login" -localhost $subnet.254 -hosts "$hosts")
else
    options=(--prtemca plm_ssh_agent "$HOSTS_STATE/login" --prtemca plm_ssh_no_tree_spawn 1 --bind-to none --host "$hosts")
fi
status=0
timeout --signal=KILL "${PATIENCE:-50}" mpiexec "${options[@]}" -n $((3 * each)) "$@" || status=$?
ip netns exec h2 cat /sys/class/net/eth0/statistics/rx_bytes >h2-received-bytes
exit $status
