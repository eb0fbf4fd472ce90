#!/usr/bin/env bash
# Tries jaxsweep on a private one-node Slurm: a job that is pre-empted, and a job whose GPU is missing.
# Needs root and Debian's slurm-wlm and munge. Run it as: uv run tests/slurm/trial.sh
set -euo pipefail
tests=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
export SLURM_CONF=$work/slurm.conf PYTHONPATH=$tests
trap 'scancel --me || true; sleep 1; kill $(jobs -p); wait; rm -rf "$work"' EXIT

await() {
    for _ in $(seq 180); do
        if eval "$1"; then return; fi
        sleep 1
    done
    echo "Timed out on: $1"
    tail -n 20 ./*.log ./*/slurm/*log*
    exit 1
}

node=$(hostname -s)
mkdir state spool configs configs/experiment
mknod not-a-gpu c 1 3
echo "Name=gpu File=$work/not-a-gpu" > gres.conf
cat > slurm.conf <<CONF
ClusterName=trial
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=$node NodeAddr=127.0.0.1 CPUs=1 Gres=gpu:1
PartitionName=low Nodes=$node PriorityTier=1 Default=YES
PartitionName=high Nodes=$node PriorityTier=2
CONF
mungekey --keyfile munge.key
munged --foreground --force --key-file munge.key --socket "$work/munge.socket" --seed-file "$work/munge.seed" \
    --pid-file "$work/munge.pid" > munged.log 2>&1 &
await '[ -S munge.socket ]'
slurmctld -D > slurmctld.log 2>&1 &
slurmd -D > slurmd.log 2>&1 &
await 'sinfo --noheader 2> /dev/null | grep -q idle'

printf 'task: helpers.Walk\nseeds: 6\ngrid: {steps: 30000}\n' > configs/experiment/walk.yaml
walk="python -m jaxsweep --config-dir configs +experiment=walk chunk_size=1"

$walk slurm.partition=low slurm.account=trial slurm.time=10 out=preempted
await 'compgen -G "outputs/store/runs/*/*.parquet" > /dev/null'
srun --partition high true
await 'scontrol show job 1 | grep -q "JobState=PENDING"'
scontrol update JobId=1 StartTime=now  # Slurm would hold a requeued job back for two minutes.
await '[ -f preempted/report.html ]'
scontrol show job 1 | grep -q Restarts=1
$walk out=direct store=direct-store > /dev/null
cmp preempted/runs.csv direct/runs.csv
python -c 'import json; assert 0 < json.load(open("preempted/summary.json"))["computed"] < 6'
echo "ok: the pre-empted job was requeued, resumed, and gave the uninterrupted table"

$walk slurm.gpus=1 out=gpu
await 'scontrol show job 3 | grep -q JobState=FAILED'
grep -q "asks for a GPU" gpu/slurm/*log.err
[ ! -e gpu/report.html ]
echo "ok: the job that found no GPU failed"
