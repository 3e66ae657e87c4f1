"""A worker's cache files: lent to its node's mounts, damaged, and on a disk that fails."""

import pytest

from support import (
    KIB,
    MIB,
    content,
    in_background,
    read_afresh,
    read_tree,
    wait_until,
    write_synced,
)
from support.disks import break_disk, bytes_written_by, flip_a_byte_in_each, frozen_disk

STAYS_DIRTY = ("--upload-delay", "1h")
MODEL = content(4 * MIB, "model")


@pytest.mark.parametrize("with_key", [False, True], ids=["secret", "key"])
def test_a_file_that_is_on_this_node_is_read_by_passthrough(serve, bucket, with_key):
    bucket.put("model", MODEL)
    cluster = serve(workers=2)
    key = cluster.add_key("team", "/data") if with_key else None
    here = cluster.mount(cluster.workers[0], "/data", key=key)
    report = here.status()["mount"]
    if not report["passthrough"]:
        pytest.skip(f"PASSTHROUGH IS NOT TESTED HERE: {report['passthrough_obstacle']}")
    cluster.run("warm", "pcache:///data", "--everywhere")

    newer = content(len(MODEL), "newer")
    with (here / "model").open("rb") as held:
        assert here.status()["mount"]["passthrough_opens"] == 1
        (cluster.mount(cluster.workers[1], "/data") / "model").write_bytes(newer)
        assert (here / "model").read_bytes() == newer
        assert held.read() == MODEL


def test_a_mount_that_verifies_always_catches_a_flipped_byte(serve, bucket):
    bucket.put("model", MODEL)
    cluster = serve(workers=1)
    (worker,) = cluster.workers
    mount = cluster.mount(worker, "/data", "--verify", "always")
    assert read_afresh(mount / "model") == MODEL
    flip_a_byte_in_each(worker.cache)
    assert read_afresh(mount / "model") == MODEL
    assert worker.counter("corrupt_blocks") == 1


def test_a_worker_sends_to_other_nodes_without_copying_and_still_mends_damage(serve, bucket):
    model = content(32 * MIB, "sent")
    bucket.put("model", model)
    cluster = serve(workers=1, namespaces=True)
    (worker,) = cluster.workers
    cluster.run("warm", "pcache:///data")
    mount = cluster.mount(None, "/data")
    before = bytes_written_by(worker.pid)  # Which counts sendfile, but not sendmsg.
    assert read_afresh(mount / "model") == model
    assert bytes_written_by(worker.pid) - before > len(model) / 2

    flip_a_byte_in_each(worker.cache)
    assert read_afresh(mount / "model") == model
    assert worker.counter("corrupt_blocks") == 1


def test_a_damaged_dirty_copy_is_mended_from_the_other(serve, bucket):
    files = {"model": MODEL, "config": content(30 * KIB)}
    cluster = serve(*STAYS_DIRTY, workers=2)
    head = cluster.workers[0]
    mount = cluster.mount(head, "/data", "--verify", "always")
    for name, data in files.items():
        write_synced(mount / name, data)
    flip_a_byte_in_each(head.cache)

    assert {name: read_afresh(mount / name) for name in files} == files
    assert head.counter("corrupt_blocks") > 0
    cluster.run("persist", "pcache:///data")
    assert bucket.files() == files
    assert cluster.status()["incidents"] == []


def test_what_a_failed_disk_held_is_copied_again(small_disk, serve, bucket):
    cluster = serve(*STAYS_DIRTY, workers=2)
    failing = cluster.add_worker("--cache-dir", small_disk / "cache", "--cache-size", "32M")
    mount = cluster.mount(failing, "/data", "--verify", "always")
    write_synced(mount / "model", MODEL)
    holder = max(cluster.workers[:2], key=lambda worker: worker.counter("dirty_bytes"))
    break_disk(small_disk)

    later = {f"later-{number}": content(MIB, number) for number in range(4)}
    for name, data in later.items():
        write_synced(mount / name, data)
    wait_until(lambda: failing.counter("disks")[0]["failure"], "the disk to be set aside")
    cluster.wait_for_copies()
    holder.kill()
    files = later | {"model": MODEL}
    assert read_tree(cluster.mount(None, "/data").path) == files
    cluster.run("persist", "pcache:///data", "--timeout", "60s")
    assert bucket.files() == files


@pytest.mark.parametrize("whose", ["the writer's", "another's"])
def test_writes_and_uploads_go_round_a_disk_that_hangs(small_disk, serve, bucket, whose):
    cluster = serve("--copies", 3, workers=2)
    hanging = cluster.add_worker("--cache-dir", small_disk / "cache", "--cache-size", "32M")
    mount = cluster.mount(hanging if whose == "the writer's" else cluster.workers[0], "/data")
    with frozen_disk(small_disk):
        # With too few copies to be had, this returns once the bucket has it.
        in_background(write_synced, mount / "model", MODEL).result(timeout=120)
        assert bucket.get("model") == MODEL
