#!/usr/bin/env bash
# A throw-away SLURM of one node and two fake GPUs, for tests/study/test_deployment.py. It needs root, and
# Debian's slurmctld, slurmd, slurmdbd, slurm-client, mariadb-server, munge and iproute2.
#
#   slurm-lab.sh up            start the daemons
#   slurm-lab.sh run CMD...    run a client against them
#   slurm-lab.sh down          cancel jobs, stop the daemons by pid, remove the namespace
#
# It has accounting, as most clusters do, with the account site-lab. Everything lives in a
# network namespace that has only `lo`, so nothing listens on a real interface, and /etc is untouched.
set -euo pipefail
D=${SLURM_LAB:-${TMPDIR:-/tmp}/slurm-lab}
NS=${SLURM_NETNS:-slurmlab}
export SLURM_CONF=$D/slurm.conf

inside() { nsenter --net="/run/netns/$NS" "$@"; }
start() { # start NAME CMD...: foreground daemon in the background, pid recorded
    local name=$1; shift
    nsenter --net="/run/netns/$NS" setsid "$@" >"$D/$name.log" 2>&1 </dev/null &
    echo $! >"$D/$name.started"
}
await() {
    local end=$((SECONDS + 30))
    while ((SECONDS < end)); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done
    echo "timed out waiting for: $* (logs in $D)" >&2; exit 1
}
node_idle() { [ "$(inside sinfo -h -p main -o %t)" = idle ]; }
queue_empty() { [ -z "$(inside squeue -h)" ]; }

accounting() { # the database asks for no password, since nothing outside the namespace can reach it
    local database=(--no-defaults --user=root --datadir="$D/database")
    mariadb-install-db "${database[@]}" >"$D/database.log" 2>&1
    start mariadbd mariadbd "${database[@]}" --socket="$D/database.sock" --skip-grant-tables
    await mariadb-admin --no-defaults --socket="$D/database.sock" status
    printf '%s\n' DbdHost=localhost SlurmUser=root "PidFile=$D/slurmdbd.pid" "AuthInfo=socket=$D/munge.sock" \
        StorageType=accounting_storage/mysql StorageHost=127.0.0.1 >"$D/slurmdbd.conf"
    chmod 600 "$D/slurmdbd.conf"
    start slurmdbd slurmdbd -D
    await inside sacctmgr --immediate add cluster lab
    inside sacctmgr --immediate add account site-lab
    inside sacctmgr --immediate add user root account=site-lab
}

up() {
    [ ! -e "/run/netns/$NS" ] || { echo "namespace $NS exists: run 'down' first" >&2; exit 1; }
    rm -rf "${D:?}"/{state,spool,dev,database}
    mkdir -p "$D"/{state,spool,dev,bin}
    ip netns add "$NS"
    inside ip link set lo up
    # with 127.0.0.1 alone, getaddrinfo(AI_ADDRCONFIG) finds no IPv4 and slurmctld dies
    inside ip addr add 127.0.0.2/8 dev lo
    local host; host=$(hostname -s)

    (umask 077; head -c 128 /dev/urandom >"$D/munge.key")
    start munged munged -F --key-file="$D/munge.key" --socket="$D/munge.sock" \
        --pid-file="$D/munged.pid" --seed-file="$D/munge.seed"
    await munge -n -S "$D/munge.sock"

    # with plain files slurmd hands out no CUDA_VISIBLE_DEVICES: use copies of /dev/null and /dev/zero
    mknod "$D/dev/gpu0" c 1 3
    mknod "$D/dev/gpu1" c 1 5
    # snakemake's jobstep plugin drops SLURM_CONF before it calls srun: put it back
    printf '#!/bin/sh\nSLURM_CONF=%s exec /usr/bin/srun "$@"\n' "$SLURM_CONF" >"$D/bin/srun"
    chmod +x "$D/bin/srun"
    echo "Name=gpu Type=fake-80 File=$D/dev/gpu[0-1]" >"$D/gres.conf"
    cat >"$SLURM_CONF" <<CONF
ClusterName=lab
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$D/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$D/state
SlurmdSpoolDir=$D/spool
SlurmctldPidFile=$D/slurmctld.pid
SlurmdPidFile=$D/slurmd.pid
# no cgroups, so memory limits are recorded and not enforced
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
# --gpus is only understood by cons_tres
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
GresTypes=gpu
# believe the node line even if the machine is smaller
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
MinJobAge=3600
ReturnToService=2
NodeName=$host NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:fake-80:2
PartitionName=main Nodes=$host Default=YES MaxTime=INFINITE State=UP
PartitionName=site Nodes=$host MaxTime=INFINITE State=UP
PartitionName=gpu Nodes=$host MaxTime=INFINITE State=UP
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass=$D/munge.sock
CONF

    accounting
    start slurmctld slurmctld -D -c
    await inside scontrol ping
    start slurmd slurmd -D
    await node_idle
    inside sinfo -o '%P %t %c %m %G'
}

down() {
    if [ -e "$D/slurmctld.started" ] && inside scontrol ping >/dev/null 2>&1; then
        inside squeue -h -o %i | xargs -r nsenter --net="/run/netns/$NS" scancel
        (await queue_empty) || true
    fi
    for name in slurmd slurmctld slurmdbd mariadbd munged; do
        [ -e "$D/$name.started" ] || continue
        pid=$(cat "$D/$name.started")
        if [ "$(cat "/proc/$pid/comm" 2>/dev/null)" = "$name" ]; then
            kill "$pid"
            for _ in $(seq 100); do [ -e "/proc/$pid/exe" ] || break; sleep 0.1; done
        fi
        rm "$D/$name.started"
    done
    [ ! -e "/run/netns/$NS" ] || ip netns delete "$NS"
}

case ${1:-up} in
    up) up ;;
    down) down ;;
    run) shift; PATH=$D/bin:$PATH inside "$@" ;;
    *) echo "usage: $0 up | run CMD... | down" >&2; exit 2 ;;
esac
