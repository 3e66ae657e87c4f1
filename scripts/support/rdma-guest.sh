#!/usr/bin/env bash
# Usage: rdma-guest.sh BINARIES [GTEST_FLAG...]
# What scripts/test-rdma runs inside its emulated machine, which has no network but its own.
set -euo pipefail
binaries=$1
shift
export PATH=$binaries:/usr/sbin:/usr/bin:/sbin:/bin HOME=/run/home TMPDIR=/run/tmp

mount -t tmpfs tmpfs /run
mkdir "$HOME" "$TMPDIR"
ulimit -l unlimited
ip link set lo up
for number in 0 1; do
  ip link add "d$number" type dummy
  ip address add "10.77.$number.1/24" dev "d$number"
  ip link set "d$number" up
  rdma link add "rxe$number" type rxe netdev "d$number"
done
rdma link

PCACHE_TEST_RDMA=verbs:rxe0,rxe1 fabric_test --gtest_color=no "$@"

# With no flag, as on a node that has the hardware. A cache needs a disk.
mount /dev/vda /mnt
mkdir /mnt/origin
head -c 40M /dev/urandom >/mnt/origin/model
pcache serve --state /mnt/state --cache-size 256M &
export PCACHE_CLUSTER=127.0.0.1:7473 PCACHE_SECRET_FILE=/mnt/state/secret
for _ in {1..100}; do
  if [[ $(pcache status 2>/dev/null) == *'RDMA (verbs'* ]]; then break; fi
  sleep 1
done
pcache link add /data file:///mnt/origin
find /mnt/state -type s -delete # So that commands come over the network.
pcache cp pcache:///data/model /mnt/copy
pcache cp /mnt/copy pcache:///data/written
pcache persist pcache:///data
cmp /mnt/origin/model /mnt/origin/written
pcache status | grep transport
pcache status --json | jq --monochrome-output --exit-status '.workers[0].transport | ., (.rdma_sent_bytes > 0 and .rdma_received_bytes > 0)'
