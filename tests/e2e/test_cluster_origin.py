"""Promises 2 and 5 in a cluster: waiting for the origin, and what others change in it."""

from support import MIB, content, in_background, read_afresh, stays


def test_write_through_makes_close_wait_for_the_bucket(serve, bucket, proxy):
    cluster = serve("--write-through", workers=2)
    key = cluster.add_key("team", "/data")
    mounts = {
        "beside a worker": cluster.mount(cluster.workers[0], "/data"),
        "with a key": cluster.mount(None, "/data", key=key),
    }
    for name, mount in mounts.items():
        held = proxy.on("put", key=name).hold()
        writer = in_background((mount / name).write_bytes, content(MIB, name))
        held.wait()
        stays(lambda writer=writer: not writer.done(), "close waiting")
        held.release()
        writer.result(60)
        assert bucket.get(name) == content(MIB, name)


def test_an_object_replaced_outside_is_new_on_every_node(serve, bucket):
    old, new = content(10 * MIB, "old"), content(10 * MIB, "new")
    bucket.put("model", old)
    cluster = serve(workers=2)
    mounts = [cluster.mount(worker, "/data") for worker in [*cluster.workers, None]]
    for mount in mounts:
        assert read_afresh(mount / "model") == old
    bucket.put("model", new)
    cluster.run("refresh", "pcache:///data")
    for mount in mounts:
        assert (mount / "model").read_bytes() == new


def test_a_pending_write_is_kept_beside_an_outside_one(serve, bucket):
    bucket.put("a", b"original")
    cluster = serve("--upload-delay", "1h", workers=2)
    here, there = (cluster.mount(worker, "/data") for worker in cluster.workers)
    (here / "a").write_bytes(b"ours")
    bucket.put("a", b"theirs")
    cluster.run("persist", "pcache:///data", check=False)

    assert [incident["kind"] for incident in cluster.status()["incidents"]] == ["conflict"]
    (copy,) = bucket.keys("a.conflict-")
    assert bucket.files() == {"a": b"theirs", copy: b"ours"}
    assert (there / copy).read_bytes() == b"ours"
