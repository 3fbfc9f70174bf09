#!/bin/bash
# slurm.sh COMMAND...
#
# Runs a command beside a real Slurm of three nodes, n1 to n3, which lives in namespaces of its own with no way out,
# and ends with the command. Needs root, and Debian's slurm-wlm, munge, libpmix-dev and iproute2.
set -eu
if [ -z "${SLURM_STATE:-}" ]; then
    SLURM_STATE=$(mktemp -d)
    export SLURM_STATE
    trap 'rm -rf "$SLURM_STATE"' EXIT
    unshare --net --mount --ipc --pid --fork --kill-child --mount-proc bash "$0" "$@"
    exit
fi
state=$SLURM_STATE
chmod 755 "$state"
mount -t tmpfs shm /dev/shm
ip link set lo up
# Slurm cannot resolve names with 127.0.0.1 alone, and Open MPI wants an interface that is not loopback.
ip address add 127.0.0.2/8 dev lo
ip link add unplugged up type bridge
ip address add 10.77.0.1/24 dev unplugged
printf '127.0.0.1 localhost %s\n127.0.1.1 n1\n127.0.1.2 n2\n127.0.1.3 n3\n' "$(hostname)" >"$state/hosts"
mount --bind "$state/hosts" /etc/hosts

(umask 277 && head -c 128 /dev/urandom >"$state/munge.key")
munged --foreground --key-file "$state/munge.key" --socket "$state/munge" --pid-file "$state/munge.pid" \
    --seed-file "$state/munge.seed" &>"$state/munge.log" &
# Real nodes do not share a temporary folder, and Open MPI's daemons trip over each other in one.
printf '#!/bin/sh\necho "export TMPDIR=%s/tmp-$SLURMD_NODENAME"\n' "$state" >"$state/prolog"
chmod +x "$state/prolog"
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=hws
SlurmUser=root
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/%n.pid
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/spool-%n
TmpFS=$state/tmp-%n
AuthInfo=socket=$state/munge
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskProlog=$state/prolog
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=n[1-3] NodeAddr=127.0.0.1,127.0.0.1,127.0.0.1 Port=[17001-17003] CPUs=24 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
export TMPDIR=$state/tmp
mkdir "$state"/{controller,tmp,{spool,tmp}-n{1,2,3}}
until [ -S "$state/munge" ] || ((SECONDS > 10)); do sleep 0.1; done
slurmctld -D &>"$state/controller.log" &
for node in n1 n2 n3; do
    unshare --uts sh -c "hostname $node && exec slurmd -D -N $node" &>"$state/$node.log" &
done
until [ "$(timeout 2 sinfo --noheader --states=idle --format=%D 2>/dev/null)" = 3 ]; do
    if ((SECONDS > 40)); then
        tail -n 20 "$state"/*.log >&2
        exit 1
    fi
    sleep 0.2
done
"$@" || {
    status=$?
    scontrol show job >&2
    tail -n 12 "$state"/*.log >&2
    exit $status
}
