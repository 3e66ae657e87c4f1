"""Promise 2, Held: where the copies of written data go, and what losing a worker does to them."""

import fcntl
import os
import signal
import subprocess

import pytest

from support import (
    KIB,
    MIB,
    STRIPE,
    content,
    in_background,
    read_tree,
    stays,
    wait_until,
    write_synced,
    write_tree,
)
from support.locks import held_by_another, is_free

STAYS_DIRTY = ("--upload-delay", "1h")
SHORT_LEASE = ("--lease-ttl", "3s")
CHECKPOINT = {"model": content(5 * STRIPE + 123), "config": b"{}", "rng": content(300 * KIB)}
CHECKPOINT_BYTES = sum(map(len, CHECKPOINT.values()))


def save(root):
    for name, data in CHECKPOINT.items():
        write_synced(root / name, data)


def assert_persists(cluster, bucket, files):
    cluster.run("persist", "pcache:///data", "--timeout", "60s")
    assert bucket.keys() == sorted(files)
    for name, data in files.items():
        assert bucket.get(name) == data
    assert cluster.status()["incidents"] == []


def assert_reads(cluster, files):
    found = read_tree(cluster.mount(None, "/data").path)
    assert found.keys() == files.keys()
    for name, data in files.items():
        assert found[name] == data


def test_a_write_goes_down_a_chain_that_starts_on_its_own_node(serve, bucket):
    cluster = serve("--copies", 3, *STAYS_DIRTY, workers=4, namespaces=True)
    head, *others = cluster.workers
    save(cluster.mount(head, "/data"))
    dirty = cluster.counters("dirty_bytes")
    assert dirty[head] >= CHECKPOINT_BYTES
    assert 3 * CHECKPOINT_BYTES <= sum(dirty.values()) < 3.5 * CHECKPOINT_BYTES
    # The second copy's holder makes the third.
    assert CHECKPOINT_BYTES < head.host.traffic()[1] < 1.5 * CHECKPOINT_BYTES

    for worker in (head, others[0]):
        worker.kill()
    assert_reads(cluster, CHECKPOINT)
    assert_persists(cluster, bucket, CHECKPOINT)


def test_successive_stripes_spread_and_are_clean_and_warm_once_persisted(serve, bucket, proxy):
    cluster = serve(*STAYS_DIRTY, workers=4)
    data = content(12 * STRIPE)
    write_synced(cluster.mount(cluster.workers[0], "/data") / "model", data)
    assert sum(dirty > 0 for dirty in cluster.counters("dirty_bytes").values()) >= 3

    assert_persists(cluster, bucket, {"model": data})
    wait_until(lambda: cluster.total("dirty_bytes") == 0, "every copy to be clean")
    assert_reads(cluster, {"model": data})
    assert proxy.bytes_downloaded("model") == 0


def test_both_nics_carry_writes_and_either_will_do(new_cluster, scratch):
    cluster = new_cluster(namespaces=True)
    cluster.add_master(nics=2)
    a, b = cluster.add_worker(nics=2), cluster.add_worker(nics=2)
    (scratch / "origin").mkdir()
    cluster.link("/data", scratch / "origin", *STAYS_DIRTY)
    fs = cluster.mount(a, "/data")
    save(fs)
    assert min(b.host.traffic(nic)[0] for nic in (0, 1)) > CHECKPOINT_BYTES / 10

    cluster.network.plug(b.host, 1, False)
    write_synced(fs / "later", CHECKPOINT["model"])
    assert b.counter("dirty_bytes") >= CHECKPOINT_BYTES + len(CHECKPOINT["model"])
    assert not (scratch / "origin/later").exists()


def test_copies_are_in_different_racks(serve, bucket):
    cluster = serve(*STAYS_DIRTY, workers=0)
    left = [cluster.add_worker("--rack", "left", start=False) for _ in range(3)]
    cluster.start_all([*left, cluster.add_worker("--rack", "right", start=False)])
    files = CHECKPOINT | {f"shard-{number}": content(KIB, number) for number in range(20)}
    write_tree(cluster.mount(left[0], "/data").path, files)
    assert bucket.keys() == []

    for worker in left:
        worker.kill()
    assert_reads(cluster, files)
    assert_persists(cluster, bucket, files)


@pytest.mark.parametrize("fate", ["kill", "pause"])
@pytest.mark.parametrize("whose", ["own", "peer"])
def test_a_write_in_progress_outlives_a_worker_and_still_gets_two_copies(
    serve, bucket, fate, whose
):
    cluster = serve(*STAYS_DIRTY, workers=3)
    head, *peers = cluster.workers
    data = CHECKPOINT["model"]
    with (cluster.mount(head, "/data") / "model").open("wb", buffering=0) as file:
        file.write(data[: 2 * STRIPE])
        # Starting a command closes a copy of the descriptor, which commits. So write again.
        busiest = max(peers, key=lambda peer: peer.counter("dirty_bytes"))
        victim = head if whose == "own" else busiest
        file.write(data[2 * STRIPE : 3 * STRIPE + MIB])
        getattr(victim, fate)()
        file.write(data[3 * STRIPE + MIB :])
        os.fsync(file.fileno())

    victim.kill()
    survivors = [worker for worker in cluster.workers if worker is not victim]
    wait_until(
        lambda: all(worker.counter("dirty_bytes") >= len(data) for worker in survivors),
        "both survivors to hold it all",
        timeout=90,
        poll=0.5,
    )
    survivors[0].kill()
    assert_reads(cluster, {"model": data})
    assert_persists(cluster, bucket, {"model": data})


@pytest.mark.parametrize("disk", ["kept", "wiped", "replaced with its state"])
def test_the_writers_node_dies_before_uploading_and_returns(serve, bucket, disk):
    cluster = serve(*STAYS_DIRTY, workers=3)
    writer, reader, _ = cluster.workers
    a, b = cluster.mount(writer, "/data"), cluster.mount(reader, "/data")
    save(a)
    a.kill()
    writer.kill()
    assert (b / "model").read_bytes() == CHECKPOINT["model"]

    if disk != "kept":
        writer.wipe(identity=disk != "wiped")
    writer.start()
    a.start()
    assert read_tree(a.path) == CHECKPOINT
    assert_persists(cluster, bucket, CHECKPOINT)


def test_dirty_data_is_copied_again_so_that_every_disk_can_be_lost_in_turn(serve, bucket):
    cluster = serve(*STAYS_DIRTY, workers=3)
    save(cluster.mount(cluster.workers[0], "/data"))
    for worker in cluster.workers:
        worker.kill()
        worker.wipe()
        worker.start()
        cluster.wait_for_copies()
    assert bucket.keys() == []
    assert_reads(cluster, CHECKPOINT)
    assert_persists(cluster, bucket, CHECKPOINT)


def test_losing_every_copy_is_reported_by_path_but_not_while_one_may_return(serve, bucket):
    cluster = serve(*STAYS_DIRTY, workers=2)
    fs = cluster.mount(cluster.workers[0], "/data")
    write_synced(fs / "persisted", b"safe")
    fs.persist()
    write_synced(fs / "unlucky", content(STRIPE + MIB))
    first, second = cluster.workers
    first.kill()
    second.kill()
    first.wipe()
    first.start()
    cluster.wait_for_state(second, "down")
    stays(lambda: cluster.status()["incidents"] == [], "the hope of its return", seconds=4)

    second.wipe()
    second.start()
    lost = wait_until(lambda: cluster.status()["incidents"], "the loss", timeout=90, poll=0.5)
    assert [(each["kind"], each["path"]) for each in lost] == [("lost", "/data/unlucky")]
    other = cluster.mount(None, "/data")
    assert (other / "persisted").read_bytes() == b"safe"
    with pytest.raises(OSError, match=r"Input/output error|No such file"):
        (other / "unlucky").read_bytes()
    assert bucket.keys() == ["persisted"]


def test_a_worker_that_returns_ends_the_wait_for_the_origin(serve, proxy):
    cluster = serve(workers=2)
    first, second = cluster.workers
    fs = cluster.mount(first, "/data")
    second.kill()
    uploads = proxy.on(method="PUT", key="model").hold()
    # In another process, since a server started by this one would inherit the file and close it.
    with subprocess.Popen(
        ["dd", "if=/dev/zero", f"of={fs / 'model'}", "bs=1M", "count=1", "conv=fsync"]
    ) as writer:
        uploads.wait_held(timeout=60)
        assert writer.poll() is None
        second.start()
        assert writer.wait(60) == 0
    assert second.counter("dirty_bytes") >= MIB
    uploads.release()


def test_with_too_few_workers_close_and_fsync_wait_for_the_origin(serve, bucket, proxy):
    cluster = serve(*STAYS_DIRTY, workers=2)
    fs = cluster.mount(cluster.workers[0], "/data")
    cluster.workers[1].kill()
    uploads = proxy.on(method="PUT", key="held-*").hold()
    closing = in_background((fs / "held-closed").write_bytes, b"closed")
    syncing = in_background(write_synced, fs / "held-synced", b"synced")
    uploads.wait_held(2, timeout=60)
    stays(lambda: not closing.done() and not syncing.done(), "the wait")
    uploads.release()
    closing.result(60)
    syncing.result(60)
    assert bucket.files() == {"held-closed": b"closed", "held-synced": b"synced"}

    cluster.workers[1].start()

    def a_write_stays_dirty():
        name = os.urandom(4).hex()
        write_synced(fs / name, b"x")
        return bucket.get(name) is None

    wait_until(a_write_stays_dirty, "two copies to be enough again")


def test_a_drained_worker_can_be_thrown_away_along_with_another(serve, bucket):
    cluster = serve(*STAYS_DIRTY, workers=3)
    leaving, other, _ = cluster.workers
    fs = cluster.mount(leaving, "/data")
    save(fs)
    cluster.run("worker", "drain", leaving.id, "--timeout", "80s")
    assert leaving.wait_for_exit() == 0
    leaving.wipe(identity=True)

    write_synced(fs / "later", b"its node's mount goes on")
    other.kill()
    files = CHECKPOINT | {"later": b"its node's mount goes on"}
    assert_reads(cluster, files)
    assert_persists(cluster, bucket, files)


@pytest.mark.parametrize("etcd", [0, 1], ids=["embedded", "etcd"])
def test_shutdown_persists_everything_and_the_cluster_starts_again_warm(serve, bucket, proxy, etcd):
    cluster = serve(*STAYS_DIRTY, workers=2, masters=1 + etcd, etcd=etcd)
    fs = cluster.mount(cluster.workers[0], "/data")
    save(fs)
    cluster.run("shutdown")
    assert bucket.files() == CHECKPOINT
    assert [server.wait_for_exit() for server in cluster.servers] == [0] * len(cluster.servers)
    fs.wait_for_exit()
    assert not fs.mounted

    cluster.start_all(cluster.servers)
    fs.start()
    assert read_tree(fs.path) == CHECKPOINT
    assert proxy.bytes_downloaded("model") == 0
    write_synced(fs / "later", b"x")
    assert_persists(cluster, bucket, CHECKPOINT | {"later": b"x"})


def test_a_dead_clients_locks_and_half_written_blobs_are_collected(serve):
    cluster = serve(*STAYS_DIRTY, workers=2, master_flags=SHORT_LEASE)
    a, b = (cluster.mount(worker, "/data") for worker in cluster.workers)
    (a / "locked").touch()
    with held_by_another(a / "locked", "flock", fcntl.LOCK_EX):
        half_written = os.open(a / "half", os.O_WRONLY | os.O_CREAT)
        os.unlink(a / "half")
        os.write(half_written, CHECKPOINT["model"])
        assert not is_free(b / "locked", "flock")
        assert cluster.total("dirty_bytes") > STRIPE
        os.write(half_written, content(2 * STRIPE))  # Unlike the first, this is never committed.
        a.kill()
    with pytest.raises(OSError, match="not connected"):
        os.close(half_written)

    wait_until(lambda: is_free(b / "locked", "flock"), "the lock to free itself")
    wait_until(lambda: cluster.total("dirty_bytes") == 0, "the blobs to go", timeout=90, poll=0.5)


def test_a_holder_that_was_paused_past_its_lease_cannot_overwrite_the_next(serve):
    cluster = serve(workers=2, master_flags=SHORT_LEASE)
    a, b = (cluster.mount(worker, "/data") for worker in cluster.workers)
    (a / "counter").write_bytes(b"0")
    stale = os.open(a / "counter", os.O_RDWR)
    fcntl.flock(stale, fcntl.LOCK_EX)
    a.send_signal(signal.SIGSTOP)
    with (b / "counter").open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(b"B")
    a.send_signal(signal.SIGCONT)
    (a / "the mount works again").mkdir()

    def finish():
        try:
            os.pwrite(stale, b"A", 0)
            os.fsync(stale)
        finally:
            os.close(stale)

    with pytest.raises(OSError, match="Input/output error"):
        finish()
    assert (a / "counter").read_bytes() == (b / "counter").read_bytes() == b"B"
