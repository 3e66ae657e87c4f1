"""Payloads by libfabric, whose TCP provider stands in for RDMA devices."""

import hashlib
import itertools
import subprocess
import sys
from pathlib import Path

import pytest

from support import MIB, content, write_synced
from support.data import read_afresh
from support.monitoring import Door, promtool
from support.python import environment
from support.waiting import in_background, wait_until

RDMA = ("--rdma", "tcp:eth0,eth1")
DATA = content(24 * MIB + 5, 1)
# PCache's own ports are below these, and the provider's are among them.
CUT_FABRIC = """
table ip fabric {
  chain input { type filter hook input priority 0; tcp sport >= 30000 tcp dport >= 30000 drop; }
}
"""
LOADER = """
import hashlib, multiprocessing, sys, time, fsspec
def digest(_=None):
    return hashlib.sha256(fsspec.filesystem("pcache").cat_file("/data/model")).hexdigest()
for _ in range(5):
    print(digest())
    time.sleep(0.3)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map(digest, range(4)), sep="\\n")
print(digest())
print("libfabric" in open("/proc/self/maps").read())
"""


@pytest.fixture
def start(new_cluster):
    def make(*flags, workers=2, master_flags=()):
        cluster = new_cluster(namespaces=True).start(workers=0, master_flags=master_flags)
        for _ in range(workers):
            cluster.add_worker(*flags, nics=2)
        (cluster.home / "origin").mkdir()
        (cluster.home / "origin/model").write_bytes(DATA)
        cluster.link("/data", cluster.home / "origin", "--upload-delay", "10m")
        return cluster

    return make


def transport(worker):
    return worker.report()["transport"]


def wait_for_devices(cluster):
    wait_until(lambda: all(transport(w)["devices"] for w in cluster.workers), "the devices")


def mount_that_writes_by_rdma(cluster, worker):
    """It opens its devices at its first payload, and then sends a chain's first step itself."""
    fs = cluster.mount(worker, "/data", *RDMA)

    def has_sent():
        write_synced(fs / "first", DATA[:MIB])
        return fs.status()["mount"]["transport"]["rdma_sent_bytes"]

    wait_until(has_sent, "a payload by RDMA")
    return fs


def has_loaded_libfabric(pid):
    return "libfabric" in Path(f"/proc/{pid}/maps").read_text()


def test_write_chains_and_reads_use_it_on_every_device(start):
    cluster = start(*RDMA, "--http", "127.0.0.1:22000", workers=3)
    wait_for_devices(cluster)
    cluster.run("link", "set", "/data", "--copies", 3)
    head, *others = cluster.workers
    tail = others[0]
    fs = mount_that_writes_by_rdma(cluster, head)
    for number in range(3):
        write_synced(fs / f"step-{number}", DATA)
    assert all(transport(each)["rdma_received_bytes"] > 2 * len(DATA) for each in others)
    assert sum(transport(each)["rdma_sent_bytes"] for each in others) > 2 * len(DATA)
    assert all(tail.host.traffic(nic)[0] > len(DATA) / 2 for nic in range(2))

    far = cluster.mount(None, "/data", "--rdma", "tcp:eth0")  # It is on one of their networks.
    for number in itertools.islice(itertools.cycle(range(3)), 40):
        assert read_afresh(far / f"step-{number}") == DATA
        if far.status()["mount"]["transport"]["rdma_received_bytes"] > len(DATA):
            break
    else:
        pytest.fail("the mount never took to RDMA")
    write_synced(far / "from-afar", DATA)
    assert far.status()["mount"]["transport"]["rdma_sent_bytes"] > len(DATA) / 2
    assert (fs / "from-afar").read_bytes() == DATA

    said = far.run("status").stdout
    assert "3 workers: RDMA (tcp: eth0, eth1)" in said
    assert "this mount: RDMA (tcp: eth0)" in said
    door = Door(22000, new_socket=tail.host.socket)
    metrics = door.metrics()
    assert (metrics["pcache_rdma_in_use"], metrics["pcache_rdma_devices"]) == (1, 2)
    received = 'pcache_transport_bytes_total{transport="rdma",direction="received"}'
    assert metrics[received] > 2 * len(DATA)
    promtool("check", "metrics", text=door.get("/metrics")[1])


def test_it_falls_back_to_tcp_in_mid_write_and_returns_when_healed(start):
    cluster = start(*RDMA)
    wait_for_devices(cluster)
    head, tail = cluster.workers
    fs = mount_that_writes_by_rdma(cluster, head)
    with (fs / "checkpoint").open("wb", buffering=0) as file:
        file.write(DATA)
        tail.host.run("nft", "-f", "-", stdin=CUT_FABRIC)
        file.write(DATA)
    failing = transport(tail)
    assert (failing["in_use"], failing["fallbacks"] > 0) == ("tcp", True)
    assert "TCP, since RDMA IS FAILING" in cluster.run("status").stdout

    tail.host.run("nft", "delete", "table", "ip", "fabric")

    def has_returned():
        write_synced(fs / "later", DATA[: 4 * MIB])
        now = transport(tail)
        return (
            now["in_use"] == "rdma" and now["rdma_received_bytes"] > failing["rdma_received_bytes"]
        )

    wait_until(has_returned, "RDMA to return", timeout=90, poll=0.5)
    head.kill()
    assert (cluster.mount(tail, "/data") / "checkpoint").read_bytes() == DATA * 2


def test_a_read_outlives_the_worker_that_it_was_coming_from(start):
    cluster = start(*RDMA)
    wait_for_devices(cluster)
    write_synced(cluster.mount(cluster.workers[0], "/data") / "dirty", DATA)
    far = cluster.mount(None, "/data", "--rdma", "tcp:eth0")

    def received():
        return far.status()["mount"]["transport"]["rdma_received_bytes"]

    wait_until(lambda: read_afresh(far / "dirty") and received(), "a payload by RDMA")
    for worker in cluster.workers:
        cluster.network.cap(worker.host, 4 * MIB)

    def catch_a_read():
        """Hedging chooses the worker, and one whose RDMA is resting sends a whole read by TCP."""
        before = [(each, transport(each)["rdma_sent_bytes"]) for each in cluster.workers]
        reading = in_background(lambda: read_afresh(far / "dirty"))
        while not reading.done():
            for worker, sent in before:
                if transport(worker)["rdma_sent_bytes"] > sent and not reading.done():
                    return reading, worker
        assert reading.result() == DATA
        return None

    reading, source = wait_until(catch_a_read, "a read that comes by RDMA", timeout=90)
    source.kill()
    assert reading.result(120) == DATA


@pytest.mark.parametrize("case", ["no library", "no device", "tls", "off"])
def test_without_it_everything_goes_by_tcp_and_status_says_why(start, scratch, case):
    cluster = start(*RDMA, workers=1, master_flags=["--tls"] if case == "tls" else [])
    way = {"no device": "tcp:ib0", "off": "off"}.get(case, RDMA[1])
    lacking = cluster.add_worker("--rdma", way, nics=2, start=False)
    if case == "no library":
        (scratch / "libfabric.so.1").touch()
        lacking.env = lacking.env | {"LD_LIBRARY_PATH": str(scratch)}
    lacking.start()
    why = {
        "no library": "cannot load libfabric",
        "no device": "no device 'ib0'",
        "tls": "TLS is on",
        "off": "turned off",
    }[case]
    wait_until(lambda: why in cluster.run("status").stdout, "the reason")

    write_synced(cluster.mount(cluster.workers[0], "/data") / "file", DATA)
    found = transport(lacking)
    assert (found["in_use"], found["rdma_received_bytes"]) == ("tcp", 0)
    assert found["tcp_received_bytes"] >= len(DATA)
    assert has_loaded_libfabric(lacking.pid) == (case == "no device")


@pytest.mark.parametrize("asked", [True, False], ids=["asked for", "by default"])
def test_a_program_loads_it_only_when_asked_and_its_forked_loaders_still_read(start, asked):
    cluster = start(*RDMA, workers=1)
    wait_for_devices(cluster)
    host = cluster.network.add_host("trainer")
    env = environment(cluster) | ({"PCACHE_RDMA": "tcp:eth0"} if asked else {})
    command = [*host.launcher, sys.executable, "-c", LOADER]
    *digests, loaded = subprocess.check_output(command, env=env, text=True, timeout=120).split()
    assert digests == [hashlib.sha256(DATA).hexdigest()] * 10
    assert loaded == str(asked)
    assert (transport(cluster.workers[0])["rdma_sent_bytes"] > 0) == asked


def test_a_mistaken_choice_is_refused(pcache, scratch):
    for words in (["serve", "--state", scratch / "state"], ["status", "--cluster", "127.0.0.1:1"]):
        done = pcache(*words, "--rdma", "mlx5_0", check=False)
        assert done.returncode == 2
        assert "verbs:mlx5_0" in done.stderr
    done = pcache("mount", scratch, scratch / "mnt", "--rdma", "verbs", check=False)
    assert "--rdma is for a cluster" in done.stderr
