"""Importing, recovering and removing datasets in a cluster on etcd."""

import os

from support import Bucket, wait_until
from support.datasets import fold, samples, under
from support.shelves import dataset_names, files_of, history, refusal, shelf, tar_of

FILES = samples(12)


def test_an_import_outlives_its_leader_its_archives_and_its_link(serve, bucket, proxy):
    # More archives than one of etcd's transactions can name.
    shards = {f"{n:03}.txt": str(n).encode() for n in range(140)}
    bucket.put_many({f"shards/{name}.tar": tar_of({name: data}) for name, data in shards.items()})
    cluster = serve(etcd=1, masters=2)
    leader = cluster.leader()
    stored = proxy.on("put", key="*/versions/v1").hold_reply()
    job = cluster.json("dataset", "import", "web", "pcache:///data/shards", "--detach")
    stored.wait_held(timeout=90)
    leader.kill()
    stored.release()
    assert cluster.json("job", "wait", job["id"])["versions"] == ["web@v1"]
    cluster.run("dataset", "tag", "web", "good")

    cluster.run("rm", "pcache:///data/shards/007.txt.tar")
    cluster.run("persist")
    cluster.run("dataset", "verify", "web")
    keys = bucket.all_keys()
    cluster.run("link", "rm", "/data")
    assert (dataset_names(cluster), bucket.all_keys()) == ([], keys)

    cluster.link("/again/here", bucket.url, endpoint=proxy.endpoint)
    assert "one link" in refusal(cluster, "import", "--recover", "pcache:///again")
    cluster.run("dataset", "import", "--recover", "pcache:///again/here")
    (version,) = cluster.json("dataset", "log", "web")
    assert (version["source"], version["tags"]) == ("/again/here/shards", ["good"])
    cluster.run("mv", "pcache:///again/here/shards/139.txt.tar", "pcache:///again/here/last.tar")
    cluster.run("persist")
    assert files_of(cluster.mount(cluster.workers[0]), "web@good") == shards

    cluster.run("dataset", "rm", "web", "--all")
    assert (shelf(bucket, "web"), len(bucket.keys())) == ([], len(shards) - 1)


def test_a_cluster_recovers_what_one_node_made_into_a_link_with_its_own_etcd(
    mount, new_cluster, bucket, s3_server
):
    packs, other = Bucket(s3_server), Bucket(s3_server)
    bucket.put_many(under("source", FILES) | {"a.tar": tar_of(FILES)})
    other.put("a.tar", tar_of(FILES))
    node = mount()
    fold(node, "set", node / "source", "--packs", packs.url)
    node.run("dataset", "import", "web", node / "a.tar")
    node.umount()

    cluster = new_cluster().start(etcd=1)
    cluster.link("/data", bucket.url, "--store", cluster.add_etcd().url, endpoint=bucket.endpoint)
    cluster.link("/other", other.url, endpoint=other.endpoint)
    cluster.run("dataset", "import", "--recover", "pcache:///data", "--packs", packs.url)
    cluster.run("dataset", "import", "--recover", "pcache:///data")
    fs = cluster.mount(cluster.workers[1])
    (fs / "data/a.tar").write_bytes(b"gone")
    fs.persist()
    assert files_of(fs, "set@v1") == files_of(fs, "web@v1") == FILES

    assert "another link" in refusal(cluster, "import", "web", "pcache:///other")
    assert "one link" in refusal(cluster, "import", "x", "pcache:///other", "pcache:///data")
    assert (history(cluster, "web"), other.all_keys()) == ({1: []}, ["a.tar"])
    cluster.run("dataset", "rm", "set", "--all")
    assert packs.all_keys() == []
    wait_until(lambda: os.listdir(fs / ".datasets") == ["web"], "the mount to drop it")
