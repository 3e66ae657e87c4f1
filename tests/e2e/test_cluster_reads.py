"""Every node's disk is one cache: who fetches, who keeps and who serves."""

import fcntl
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import (
    KIB,
    MIB,
    STRIPE,
    content,
    read_afresh,
    read_tree,
    wait_until,
    write_tree,
)

MODEL_BYTES = 12 * STRIPE


@pytest.fixture
def serve(serve):
    def settled(*flags, **options):
        cluster = serve(*flags, **options)
        # Until workers agree on the map, two may fetch the same stripe.
        cluster.let_map_spread()
        return cluster

    return settled


@pytest.fixture
def model(bucket):
    data = content(MODEL_BYTES)
    bucket.put("model", data)
    return data


@pytest.fixture
def samples(bucket):
    """Each is placed by itself, so there are enough for shares to be even."""
    files = {f"samples/{number}": content(64 * KIB, number) for number in range(120)}
    bucket.put_many(files)
    return files


def read_at_once(mounts, name):
    with ThreadPoolExecutor(len(mounts)) as pool:
        return list(pool.map(lambda mount: read_afresh(mount / name), mounts))


def test_cold_nodes_fetch_one_copy_of_a_model_and_share_the_serving(serve, bucket, proxy):
    # With this many stripes, chance gives one worker 60% of them in three runs of 100,000.
    model = b"".join(content(STRIPE, number) for number in range(32))
    bucket.put("model", model)
    cluster = serve(workers=4)
    mounts = [cluster.mount(worker, "/data") for worker in cluster.workers]
    assert all(data == model for data in read_at_once(mounts, "model"))
    assert len(model) <= proxy.bytes_downloaded() <= 1.05 * len(model)
    served = cluster.counters("served_bytes").values()
    assert max(served) < 0.6 * sum(served)

    # A new node, and the heirs of a dead one, may go to the origin for their share at most.
    proxy.forget()
    cluster.workers[0].kill()
    newcomer = cluster.mount(cluster.add_worker(), "/data")
    assert (newcomer / "model").read_bytes() == model
    assert proxy.bytes_downloaded() < len(model)


def test_a_node_with_no_cache_reads_what_the_others_hold(serve, proxy, model):
    cluster = serve(workers=2)
    assert (cluster.mount(cluster.workers[0], "/data") / "model").read_bytes() == model
    proxy.forget()
    assert (cluster.mount(None, "/data") / "model").read_bytes() == model
    assert proxy.bytes_downloaded() == 0


def test_a_node_reads_its_own_copy_first(serve, proxy, model):
    cluster = serve(workers=3)
    fs = cluster.mount(cluster.workers[0], "/data")
    for _ in range(2):
        assert read_afresh(fs / "model") == model
    assert cluster.workers[0].counter("peer_bytes") > 0

    proxy.forget()
    served = cluster.total("served_bytes")
    assert read_afresh(fs / "model") == model
    assert (cluster.total("served_bytes"), proxy.bytes_downloaded()) == (served, 0)


def test_a_listing_is_made_once_for_all_nodes(serve, bucket, proxy):
    names = [f"d{number % 5}/{number}" for number in range(100)]
    bucket.put_many(dict.fromkeys(names, b"x"))
    cluster = serve(workers=2, masters=2, etcd=1)
    for index, (worker, master) in enumerate(zip(cluster.workers, cluster.masters, strict=True)):
        fs = cluster.mount(worker, "/data", masters=master.address)
        if index:
            proxy.forget()
        found = [str(path.relative_to(fs)) for path in fs.path.glob("*/*") if path.stat().st_size]
        assert sorted(found) == sorted(names)
    assert proxy.requests("list", "head") == []


# If the owner is held up for two seconds, a replica rightly turns to the origin.
@pytest.mark.alone
def test_hot_data_gains_replicas_and_sheds_them_after(serve, bucket, proxy):
    data = content(STRIPE)
    bucket.put("hot", data)
    cluster = serve(workers=3)
    readers = [cluster.mount(None, "/data") for _ in range(3)]
    assert read_afresh(readers[0] / "hot") == data
    assert cluster.total("extra_replicas") == 0

    def demand_is_shared():
        for _ in range(5):
            assert all(each == data for each in read_at_once(readers, "hot"))
        return sum(served > 0 for served in cluster.counters("served_bytes").values()) > 1

    wait_until(demand_is_shared, "a second worker to serve it", timeout=60)
    assert cluster.total("extra_replicas") > 0
    wait_until(lambda: cluster.total("extra_replicas") == 0, "replicas to go", 120, poll=1)
    wait_until(lambda: cluster.total("used_bytes") < 1.5 * STRIPE, "their space to be free")
    fetches = [f"{get.headers['range']} at {get.arrived:.2f}" for get in proxy.requests("get")]
    assert proxy.bytes_downloaded() == STRIPE, "\n".join(fetches)


def test_a_slow_peer_is_hedged(serve, model):
    cluster = serve(workers=3, namespaces=True)
    cluster.run("warm", "pcache:///data/model", "--replicas", 2)
    home = min(cluster.workers, key=lambda worker: worker.counter("used_bytes"))
    fs = cluster.mount(home, "/data")
    # Whatever the reader's node lacks, both of the others have, but chance may leave one unasked.
    for slow in (worker for worker in cluster.workers if worker is not home):
        cluster.network.cap(slow.host, MIB)
        with (fs / "model").open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            for offset in range(0, MODEL_BYTES, MIB):
                assert file.read(MIB) == model[offset : offset + MIB]
                if offset % STRIPE == 0 and home.counter("hedged_reads"):
                    return
        cluster.network.cap(slow.host, 1000 * MIB)
        cluster.run("evict", "pcache:///data/model")
        cluster.run("warm", "pcache:///data/model", "--replicas", 2)
    pytest.fail("no read was hedged")


@pytest.mark.parametrize(
    ("flags", "copies"),
    [([], 1), (["--replicas", 2], 2), (["--everywhere"], 3)],
    ids=["spread", "replicas", "everywhere"],
)
def test_warm_places_as_many_copies_as_asked_and_fetches_one(
    serve, proxy, model, samples, flags, copies
):
    size = MODEL_BYTES + sum(map(len, samples.values()))
    cluster = serve(workers=3)
    cluster.run("warm", "pcache:///data", *flags)
    assert size <= proxy.bytes_downloaded() <= 1.1 * size
    used = cluster.counters("used_bytes").values()
    assert copies * size <= sum(used) < (copies + 0.25) * size
    assert min(used) > 0

    proxy.forget()
    for worker in cluster.workers[: copies - 1]:
        worker.kill()
    fs = cluster.mount(None, "/data")
    assert read_tree(fs / "samples") == {name[8:]: data for name, data in samples.items()}
    assert (fs / "model").read_bytes() == model
    assert proxy.bytes_downloaded() == 0


@pytest.mark.parametrize("fate", ["kill", "pause"])
@pytest.mark.parametrize("whose", ["own", "peer"])
def test_reads_in_progress_outlive_a_worker(serve, model, fate, whose):
    cluster = serve(workers=3)
    cluster.run("warm", "pcache:///data/model")
    victim = max(cluster.workers, key=lambda worker: worker.counter("used_bytes"))
    home = victim if whose == "own" else next(w for w in cluster.workers if w is not victim)
    with (cluster.mount(home, "/data") / "model").open("rb", buffering=0) as file:
        start = file.read(64 * KIB)
        getattr(victim, fate)()
        assert start + file.readall() == model


def test_a_new_worker_takes_only_its_share(serve, proxy, samples):
    size = sum(map(len, samples.values()))
    cluster = serve(workers=3)
    cluster.run("warm", "pcache:///data")
    fetched = cluster.counters("fetched_bytes")

    proxy.forget()
    newcomer = cluster.add_worker()
    cluster.let_map_spread()
    cluster.run("warm", "pcache:///data")
    assert read_tree(cluster.mount(None, "/data").path) == samples
    assert {worker: worker.counter("fetched_bytes") for worker in fetched} == fetched
    taken = newcomer.counter("fetched_bytes") + newcomer.counter("peer_bytes")
    assert 0.08 * size < taken < 0.5 * size
    assert proxy.bytes_downloaded() < 0.5 * size


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_worker_keeps_its_identity_and_cache_at_a_new_address(serve, proxy, model, end):
    cluster = serve(workers=2)
    fs = cluster.mount(None, "/data")
    cluster.run("warm", "pcache:///data")
    identities = {worker.id for worker in cluster.workers}
    for worker in cluster.workers:
        getattr(worker, end)()
        worker.move()
        worker.start()

    listed = {worker["id"]: worker["addresses"] for worker in cluster.worker_list()}
    assert listed == {worker.id: worker.addresses for worker in cluster.workers}
    assert listed.keys() == identities
    proxy.forget()
    assert (cluster.mount(None, "/data") / "model").read_bytes() == model
    assert proxy.bytes_downloaded() == 0
    assert (fs / "model").read_bytes() == model


def test_the_hugging_face_layout_works_from_another_node_after_caches_are_wiped(serve):
    cluster = serve(workers=2)
    a, b = (cluster.mount(worker, "/data") / "hub/model" for worker in cluster.workers)
    blobs = {"weights": content(STRIPE + MIB), "config": b"{}"}
    write_tree(a, {"refs/main": b"abc", "weights.lock": b""})
    (a / "snapshots/abc").mkdir(parents=True)
    with (a / "weights.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name, data in blobs.items():
            write_tree(a, {f"blobs/{name}.incomplete": data})
            (a / f"blobs/{name}.incomplete").rename(a / f"blobs/{name}")
            (a / "snapshots/abc" / name).symlink_to(f"../../blobs/{name}")
    cluster.run("persist", "pcache:///data")

    for worker in cluster.workers:
        worker.stop()
        worker.wipe()
    cluster.start_all(cluster.workers)
    snapshot = b / "snapshots" / (b / "refs/main").read_text()
    assert {path.name: path.read_bytes() for path in snapshot.iterdir()} == blobs
    assert os.readlink(snapshot / "config") == "../../blobs/config"
    with (b / "weights.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert cluster.status()["incidents"] == []
