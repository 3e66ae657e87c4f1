"""Reading versions of datasets through `.datasets`, in a cluster."""

import os

from support import KIB, MIB, content, in_background, read_afresh, read_tree
from support.datasets import fold, packs_in, samples, under

FILES = {f"c{n % 2}/{n:04}": content(48 * KIB + n, n) for n in range(200)}


def test_every_kind_of_mount_has_the_datasets_that_its_credential_reaches(serve, bucket):
    files = samples(20) | {"large": content(9 * MIB)}
    bucket.put_many(under("team/set", files) | {"other/secret": b"secret"})
    cluster = serve()
    fold(cluster, "set", "pcache:///data/team/set")
    fold(cluster, "secret", "pcache:///data/other")
    key = cluster.add_key("team", "/data/team", "--read-only")
    whole = cluster.mount(cluster.workers[0])
    part = cluster.mount(None, "/data/other")
    keyed = cluster.mount(cluster.workers[1], "/data/team", key=key)
    for fs in (whole, part, keyed):
        assert read_tree(fs / ".datasets/set/latest") == files
        assert fs.run("cat", fs / ".datasets/set/v1/large", text=False).stdout == files["large"]
        assert ".datasets" not in os.listdir(fs)
    assert sorted(os.listdir(part / ".datasets")) == ["secret", "set"]
    assert os.listdir(keyed / ".datasets") == ["set"]
    assert not (keyed / ".datasets/secret").exists()
    assert not (keyed / ".datasets/.packs/secret").exists()
    assert os.getxattr(part / ".datasets/.packs/set/v1/0", "user.pcache.local") == b"0"

    # Jobs run with the cluster's own rights, yet do no more for a key than it may.
    writer = cluster.add_key("writer", "/data/team")
    assert cluster.json("warm", "pcache:///.datasets", key=writer)["files"] == 3
    refused = cluster.run("warm", "pcache:///.datasets/secret/v1", key=writer, check=False)
    assert "no dataset 'secret'" in refused.stderr
    assert part.json("evict", part / ".datasets/set")["files"] == 3


def test_a_version_is_read_with_no_master(serve, bucket):
    bucket.put_many(under("set", FILES))
    cluster = serve(workers=1)
    fold(cluster, "set", "pcache:///data/set", "--pack-size", "1M")
    fs = cluster.mount(cluster.workers[0], "/data")
    fs.run("evict", fs / ".datasets")
    assert (fs / ".datasets/set/latest/c0/0000").read_bytes() == FILES["c0/0000"]
    cluster.masters[0].pause()
    try:
        assert read_tree(fs / ".datasets/set/latest") == FILES
    finally:
        cluster.masters[0].resume()


def test_readers_outlive_workers_that_die_during_their_reads(serve, bucket, proxy):
    bucket.put_many(under("set", FILES))
    cluster = serve(workers=3)
    fold(cluster, "set", "pcache:///data/set", "--pack-size", "1M")
    cluster.run("evict", "pcache:///.datasets")
    mounts = [cluster.mount(cluster.workers[0], "/data"), cluster.mount(None, "/data")]
    held = proxy.on("get", key="*.tar").hold()
    reads = [in_background(read_tree, fs / ".datasets/set/v1") for fs in mounts]
    held.wait_held()
    for worker in cluster.workers[:2]:
        worker.kill()
    held.release()
    assert [read.result(timeout=120) for read in reads] == [FILES, FILES]


def test_nodes_that_read_one_version_fetch_it_once(serve, bucket, proxy):
    bucket.put_many(under("set", FILES))
    cluster = serve()
    fold(cluster, "set", "pcache:///data/set", "--pack-size", "2M")
    cluster.run("evict", "pcache:///.datasets")
    cluster.let_map_spread()
    proxy.forget()
    for worker in (*cluster.workers, None):
        version = cluster.mount(worker, "/data") / ".datasets/set/v1"
        assert {name: read_afresh(version / name) for name in FILES} == FILES
    assert proxy.bytes_downloaded("*.tar") <= 1.05 * sum(map(len, packs_in(bucket, "set").values()))
