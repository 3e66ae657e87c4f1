"""`dataset create` in a cluster."""

from support import KIB, MIB, content, read_tree, wait_until, write_tree
from support.datasets import (
    PACKS,
    PACKS_AT_ONCE,
    SHELVES,
    count_notes,
    fold,
    members_of,
    packs_in,
    samples,
    under,
)


def test_clean_and_dirty_files_of_any_node_are_folded(serve, bucket, proxy):
    clean = samples(10) | {"clean": content(9 * MIB, "clean")}
    dirty = {"class0/dirty.jpg": b"small", "dirty": content(9 * MIB, "dirty")}
    bucket.put_many(under("src", clean))
    cluster = serve("--upload-delay", "1h", workers=2)
    fs = cluster.mount(cluster.workers[0])
    write_tree(fs / "data/src", dirty)

    assert fold(cluster, "set", "pcache:///data/src")["versions"] == ["set@v1"]
    assert len(proxy.requests("copy", key=f"{SHELVES}*")) == 1
    assert read_tree(fs / ".datasets/set/v1") == clean | dirty

    (fs / "data/src/dirty").rename(fs / "data/src/moved")
    assert fold(fs, "set", fs / "data/src")["stored_bytes"] == 0
    assert {"D  dirty", "A  moved"} <= set(cluster.run("dataset", "diff", "set").stdout.split("\n"))
    assert cluster.json("dataset", "ls")[0]["source"] == "/data/src"

    refused = cluster.run("dataset", "create", "all", "pcache:///", check=False)
    assert refused.returncode == 1 and "link" in refused.stderr


def test_a_fold_outlives_the_leader_and_keeps_its_turn(serve, bucket, proxy):
    files = samples(60)
    bucket.put_many(under("src", files))
    cluster = serve(workers=2, masters=2, etcd=1)
    leader = cluster.leader()
    held = proxy.on("put", key=PACKS, skip=3).hold_reply()
    words = ("set", "pcache:///data/src", "--detach", "--pack-size", 32 * KIB)
    jobs = [fold(cluster, *words)["id"] for _ in range(2)]
    held.wait_held(PACKS_AT_ONCE)
    wait_until(lambda: count_notes(bucket) == 3, "three packs to be finished")
    leader.kill()
    proxy.forget()
    held.release()

    made = [cluster.json("job", "wait", job)["versions"] for job in jobs]
    assert made == [["set@v1"], ["set@v2"]]
    packs = packs_in(bucket, "set")
    assert len(packs) - len(proxy.requests("put", key=PACKS)) == 3
    assert sum(len(members_of(pack)) for pack in packs.values()) == len(files)
    assert read_tree(cluster.mount(None) / ".datasets/set/v2") == files


def test_a_key_folds_only_what_it_reaches(serve, bucket):
    bucket.put_many({"a/src/mine": b"mine", "b/secret": b"secret"})
    cluster = serve(workers=1)
    key = cluster.add_key("a", "/data/a")
    reader = cluster.add_key("reader", "/data/a", "--read-only")
    fs = cluster.mount(None, "/data/a", key=key)
    (fs / "out").symlink_to("../b")
    (fs / "src/peek").symlink_to("../../b/secret")
    fold(cluster, "theirs", "pcache:///data/b")

    for who, words, said in [
        (key, ("set", "pcache:///data/b"), "outside this key's path"),
        (key, ("set", "pcache:///data/a/../b"), "outside this key's path"),
        (key, ("set", "pcache:///data/a/out"), "symbolic link"),
        (key, ("theirs", "pcache:///data/a/src"), "theirs"),
        (key, ("set", "pcache:///data/a/src", "--packs", f"{bucket.url}/b"), "cluster's secret"),
        (reader, ("set", "pcache:///data/a/src"), "read-only"),
    ]:
        done = cluster.run("dataset", "create", *words, key=who, check=False)
        assert done.returncode != 0 and said in done.stderr, (words, done.stderr)
    assert len(cluster.json("dataset", "log", "theirs")) == 1

    fold(cluster, "set", "pcache:///data/a/src", key=key)
    assert [members_of(pack) for pack in packs_in(bucket, "set").values()] == [{"mine": b"mine"}]
    assert [each["name"] for each in cluster.json("dataset", "ls", key=reader)] == ["set"]
    for words in (("log", "theirs"), ("diff", "set", "theirs")):
        done = cluster.run("dataset", *words, key=key, check=False)
        assert (done.returncode, done.stdout) == (1, "")
