"""`meta check`, `meta backup` and `meta restore`."""

import base64
import json
import os
import re
import shutil

import pytest

from support import (
    MIB,
    content,
    in_background,
    read_tree,
    stays,
    wait_until,
    write_synced,
    write_tree,
)
from support.datasets import fold, samples, under

FILES = samples(30)
HELD = ("--upload-delay", "1h")


def fill(fs, bucket):
    """Gives it every kind of record, and returns its files."""
    bucket.put_many(under("cold", FILES))
    fs.run("refresh", fs)
    fold(fs, "set", fs / "cold")
    write_tree(fs / "dirty", FILES)
    write_synced(fs / "dirty/large", content(10 * MIB))
    os.link(fs / "dirty/large", fs / "alias")
    (fs / "cold").rename(fs / "moved")
    fs.run("quota", "set", fs / "dirty", "--bytes", "1G")
    return read_tree(fs.path)


def assert_whole(fs, bucket, files):
    assert read_tree(fs.path) == files
    assert read_tree(fs / ".datasets/set/v1") == FILES
    assert len(fs.json("quota", "ls")) == 1
    write_tree(fs.path, {"dirty/after": b"after"})
    (fs / "alias").unlink()
    fs.persist()
    expected = {name: data for name, data in files.items() if name != "alias"}
    stored = {name: data for name, data in bucket.files().items() if not name.endswith("/")}
    assert stored == expected | {"dirty/after": b"after"}
    assert fs.status()["incidents"] == []
    assert fs.json("meta", "check")["found"] == 0


@pytest.mark.parametrize("running", [True, False])
def test_a_mount_whose_store_is_lost_comes_back_with_its_pending_writes(
    mount, bucket, pcache, scratch, running
):
    fs, backup = mount(*HELD), scratch / "backup"
    files = fill(fs, bucket)
    if running:
        fs.run("meta", "backup", backup)
    fs.kill()
    if not running:
        pcache("meta", "backup", backup, "--state", fs.state)
    assert backup.stat().st_mode & 0o077 == 0
    assert "already has metadata" in restoring(pcache, backup, "--state", fs.state)
    shutil.rmtree(fs.state / "store")
    pcache("meta", "restore", backup, "--state", fs.state, "--exact")
    assert_whole(fs.start(), bucket, files)


def test_a_cluster_moves_from_the_embedded_store_to_etcd(serve, bucket, pcache, scratch):
    cluster, backup = serve(*HELD), scratch / "backup"
    (master,) = cluster.masters
    key = cluster.add_key("team", "/data")
    fs = cluster.mount(cluster.workers[0], "/data")
    files = fill(fs, bucket)
    fs.umount()
    master.stop()
    pcache("meta", "backup", backup, "--state", master.state)

    cluster.etcd = etcd = cluster.add_etcd()
    pcache("meta", "restore", backup, "--store", etcd.url, "--exact")
    assert "already has metadata" in restoring(pcache, backup, "--store", etcd.url)
    master.start()
    cluster.add_master()
    for worker in cluster.workers:
        cluster.wait_for_state(worker, "up")
    assert cluster.run("cat", "pcache:///data/alias", key=key, text=False).stdout == files["alias"]
    assert_whole(fs.start(), bucket, files)
    cluster.run("meta", "backup", scratch / "from-etcd")
    pcache("meta", "restore", scratch / "from-etcd", "--store", f"{etcd.url}/second")


def test_an_old_backup_harms_nothing_that_the_bucket_has_gained(
    mount, bucket, proxy, pcache, scratch
):
    bucket.put_many({"removed": b"old", "changed": b"old"})
    fs = mount(*HELD)
    upload = proxy.on("put", key="in flight").hold()
    (fs / "in flight").write_bytes(b"landed")
    persisting = in_background(fs.persist)
    upload.wait_held()
    (fs / "removed").unlink()
    write_synced(fs / "changed", b"second")
    write_synced(fs / "new", b"new")
    fs.run("policy", "set", fs / "tmp", "--delete-after", "1s")
    fs.run("meta", "backup", scratch / "backup")
    fs.run("policy", "rm", fs / "tmp")
    upload.release()
    persisting.result(30)
    fs.persist()
    files = {"removed": b"old", "changed": b"third", "new": b"new", "tmp/later": b"later"}
    write_tree(fs.path, files)
    files["in flight"] = b"landed"
    fs.umount()

    fs.state = scratch / "restored"
    said = pcache("meta", "restore", scratch / "backup", "--state", fs.state).stdout
    assert "Left out 1 deletion" in said
    assert "Turned off --delete-after for /tmp" in said
    fs.start().run("persist", fs, check=False)
    # Their pending bytes were in the old cache. Removing them uncovers the bucket's.
    assert {"/changed", "/new"} <= {incident["path"] for incident in fs.incidents("lost")}
    for name in ("changed", "new"):
        (fs / name).unlink()
    fs.run("persist", fs, check=False)
    fs.run("refresh", fs)
    stays(lambda: {name: bucket.get(name) for name in files} == files, seconds=3)
    assert read_tree(fs.path) == files


def test_repair_removes_its_own_leaked_copies_and_not_another_pcaches(mount, bucket):
    bucket.put("file", b"old")
    fs, other = mount(), mount()
    with (fs / "file").open("rb") as held:
        (fs / "file").unlink()
        fs.persist()
        (copy,) = bucket.all_keys(".pcache/held/")
        assert other.json("meta", "check", "--repair")["found"] == 0
        bucket.put(f"{copy}0", b"leaked")
        report = fs.json("meta", "check", "--repair")
        assert (report["repaired"], report["leaked_bytes"]) == (1, 6)
        wait_until(lambda: bucket.all_keys(".pcache/held/") == [copy], "the leak to go")
        assert held.read() == b"old"


def restoring(pcache, *args):
    done = pcache("meta", "restore", *args, check=False)
    assert done.returncode != 0
    return done.stderr


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_a_damaged_or_newer_backup_is_refused_before_anything_changes(
    mount, bucket, pcache, scratch
):
    fs, backup, target = mount(*HELD), scratch / "backup", scratch / "target"
    fill(fs, bucket)
    fs.run("meta", "backup", backup)
    good = backup.read_bytes()
    assert "exists" in fs.run("meta", "backup", backup, check=False).stderr
    assert backup.read_bytes() == good
    assert "one-node" in restoring(pcache, backup, "--store", "etcd://127.0.0.1:1")
    cases = [
        (b"", "is not a backup"),
        (b"#!/bin/sh\n" * 9, "is not a backup"),
        (good[:15] + b"\x02" + good[16:], "has format 2"),
        (good[:16], "is damaged"),
        (good[:-1], "is damaged"),
        (good + b"x", "is damaged"),
        *((flipped(good, at), "is damaged") for at in (16, 22, len(good) // 2, len(good) - 1)),
    ]
    for data, complaint in cases:
        backup.write_bytes(data)
        assert complaint in restoring(pcache, backup, "--state", target)
        assert not target.exists()


def test_check_finds_nothing_wrong_with_a_pcache_at_work(mount):
    fs = mount("--upload-delay", "0s", "--trash", "1h")

    def churn():
        for number in range(25):
            write_tree(fs / f"work/{number}", FILES)
            (fs / f"work/{number}").rename(fs / f"done{number}")
            if number % 2:
                shutil.rmtree(fs / f"done{number}")

    working = in_background(churn)
    while not working.done():
        assert fs.json("meta", "check", "--repair")["faults"] == []
    working.result()
    assert all(read_tree(fs / f"done{number}") == FILES for number in range(0, 25, 2))


def keys_in(etcd, table):
    """Those of one table of a link: docs/formats/metadata.md."""
    listed = json.loads(etcd.ctl("get", "/pcache/:d", "--prefix", "--keys-only", "-wjson").stdout)
    keys = [base64.b64decode(record["key"]) for record in listed["kvs"]]
    return [key for key in keys if re.match(rb"(?s)/pcache/:dl.{8}" + table, key)]


@pytest.mark.parametrize(
    ("table", "complaint"),
    [(b"Q", "not queued"), (b"B", "nothing protects"), (b"I", "has no inode")],
)
def test_check_finds_a_lost_record_and_repair_mends_it(serve, bucket, table, complaint):
    cluster = serve(*HELD, etcd=1)
    fs = cluster.mount(cluster.workers[0], "/data")
    write_synced(fs / "file", b"data")
    fs.umount()
    for server in cluster.servers:
        server.stop()
    cluster.etcd.delete(keys_in(cluster.etcd, table))
    cluster.start_all(cluster.masters)

    done = cluster.run("meta", "check", check=False)
    assert done.returncode == 1
    assert complaint in done.stdout
    cluster.run("meta", "check", "--repair")
    cluster.start_all(cluster.workers)
    wait_until(lambda: cluster.run("meta", "check", check=False).returncode == 0, "a clean check")
    cluster.run("persist", "pcache:///data")
    assert bucket.get("file") == (None if table == b"I" else b"data")
