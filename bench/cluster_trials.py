"""A trial starts a new cluster, and yields its figures and those that they are compared with."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import workloads
from bench.data import LARGE_NAME, MIB, Data, Part
from bench.origin import BUCKET, Origin
from bench.rows import (
    CLIENTS,
    LINEAR,
    LINK_BYTES_PER_SECOND,
    LOOPBACK,
    MODEL_READERS,
    ONE_DISK,
    OWN_COMMITS,
    TWO_ON_EXT4,
    WORKER_COUNTS,
)
from bench.systems import PCACHE
from bench.trials import GB, MB
from tests.e2e.support.cluster import Cluster, Server
from tests.e2e.support.data import write_synced
from tests.e2e.support.graysort import RECORD_BYTES, GraySort
from tests.e2e.support.netns import Host, Namespaces, namespace_obstacle

# A row, who the figure is of, and the figure.
Figures = Iterator[tuple[str, str, float]]

WORKER_FLAGS = ("--cache-size", "8G", "--memory", "1G")
NO_LIMIT = 10**9
SCALING_SHARD_BYTES = 2 * MIB
SCALING_FILE_BYTES = 32 * MIB
READERS_A_WORKER = 8
WRITERS_A_WORKER = 4
TINY_FILE_BYTES = 100
PERSIST_SECONDS = 3600
FAILOVER_SECONDS = 4
SORT_NODES = 3
SORT_PARTS = 12


@dataclass(frozen=True)
class Rig:
    binary: Path
    load: Path
    work: Path
    origin: Origin
    data: Data

    @contextmanager
    def cluster(
        self, workers: int, etcd: int = 0, masters: int = 1, namespaces: bool = False
    ) -> Iterator[Cluster]:
        if namespaces and (obstacle := namespace_obstacle()):
            raise RuntimeError(f"this row needs network namespaces, and so root: {obstacle}")
        with (
            tempfile.TemporaryDirectory(dir=self.work) as home,
            Cluster(self.binary, Path(home), os.environ, namespaces) as cluster,
        ):
            os.sync()  # An earlier trial's writes must not be charged to this one.
            try:
                yield cluster.start(workers, masters, etcd, worker_flags=WORKER_FLAGS)
            except Exception as error:
                for name, log in cluster.logs().items():
                    error.add_note(f"{name}: {log[-1000:]}")
                raise

    def local_copy(self, part: Part) -> Path:
        if not (self.data.root / part.prefix).exists():
            part.write(self.data.root)
        return self.data.root / part.prefix

    def run_loads(self, cluster: Cluster, loads: Sequence[tuple[Host, Sequence[object]]]) -> float:
        """Starts a `cluster_load` for each at the same moment, and returns their total rate."""
        with ExitStack() as cleanup:
            pipes = []
            for host, words in loads:
                process = subprocess.Popen(
                    [*host.launcher, str(self.load), *map(str, words)],
                    env=cluster.client_env(),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
                cleanup.enter_context(process)
                cleanup.callback(process.kill)
                assert process.stdin and process.stdout
                pipes.append((process.stdin, process.stdout))
            if any(output.readline() != "ready\n" for _, output in pipes):
                raise RuntimeError("cluster_load did not start")
            for go, _ in pipes:
                print(file=go, flush=True)
            rates = [output.read() for _, output in pipes]
            if not all(rates):
                raise RuntimeError("cluster_load failed")
            return sum(map(float, rates))

    def read_without_cache(self, cluster: Cluster, part: Part, threads: int) -> float:
        """Bytes a second to a client that has no worker on its node."""
        where = [cluster.address, 0, f"/{part.prefix}", self.local_copy(part)]
        loads = [(cluster.network.switch, ["read", threads, NO_LIMIT, *where])]
        fetched = cluster.total("fetched_bytes")
        rate = self.run_loads(cluster, loads) * part.file_bytes
        if cluster.total("fetched_bytes") - fetched > len(part.names) * part.file_bytes / 100:
            raise RuntimeError(
                "what should have come from the workers' caches came from the origin"
            )
        return rate

    def link_warm(self, cluster: Cluster, part: Part) -> None:
        cluster.link(f"/{part.prefix}", self.local_copy(part))
        cluster.run("warm", f"pcache:///{part.prefix}", timeout=600)
        os.sync()


def link_new_directory(cluster: Cluster, *flags: object) -> Path:
    directory = cluster.home / "origin"
    directory.mkdir()
    cluster.link("/new", directory, *flags)
    return directory


def writers(
    cluster: Cluster,
    homes: Sequence[Server],
    threads: int,
    seconds: float,
    file_bytes: int,
    most_files: int = NO_LIMIT,
    directory: str = "/new",
) -> list[tuple[Host, Sequence[object]]]:
    what = [directory, file_bytes, most_files]
    return [(h.host, ["write", threads, seconds, cluster.address, h.id, *what]) for h in homes]


def tcp_rate(sender: Host, receiver: Host, original: Path, size: int) -> float:
    """Bytes a second on one connection, from `sendfile` to reads of 1 MiB."""
    with sender.socket() as listener, receiver.socket() as incoming, original.open("rb") as file:
        listener.bind((sender.address, 0))
        listener.listen()
        incoming.settimeout(60)
        incoming.connect(listener.getsockname())
        buffer, done = bytearray(workloads.READ_BYTES), 0
        with ThreadPoolExecutor(1) as pool, listener.accept()[0] as outgoing:
            start = time.perf_counter()
            pool.submit(outgoing.sendfile, file, 0, size)
            while done < size:
                done += incoming.recv_into(buffer)
            return size / (time.perf_counter() - start)


def peer_read(rig: Rig) -> Figures:
    part = rig.data.large
    # On one host, a client would reach the worker by its Unix socket.
    with rig.cluster(workers=1, namespaces=True) as cluster:
        rig.link_warm(cluster, part)
        ends = cluster.network.switch, cluster.network.switch
        raw = partial(tcp_rate, *ends, rig.local_copy(part) / LARGE_NAME, part.file_bytes)
        ours = partial(rig.read_without_cache, cluster, part, 1)
        for name, measure in ((LOOPBACK, raw), (PCACHE, ours)):
            measure()  # Memory that was never touched is slow once.
            yield "peer-read", name, measure() / GB


def cold_model(rig: Rig) -> Figures:
    part = rig.data.large
    rig.origin.publish(part, rig.data.root)
    original = rig.local_copy(part) / LARGE_NAME
    with rig.cluster(workers=MODEL_READERS) as cluster, ThreadPoolExecutor(MODEL_READERS) as pool:
        cluster.link("/model", f"s3://{BUCKET}/{part.prefix}", endpoint=rig.origin.endpoint)
        paths = [cluster.mount(worker, "/model") / LARGE_NAME for worker in cluster.workers]
        before = rig.origin.bytes_served()
        list(pool.map(partial(workloads.verify, original=original), paths))
        yield "origin-bytes", PCACHE, 100 * (rig.origin.bytes_served() - before) / part.file_bytes


def two_copies(rig: Rig) -> Figures:
    original = rig.local_copy(rig.data.large) / LARGE_NAME
    with tempfile.TemporaryDirectory(dir=rig.work) as local:
        os.sync()
        stalls = [workloads.checkpoint(Path(local, f"{copy}.bin"), original) for copy in (1, 2)]
        yield "two-copies", TWO_ON_EXT4, sum(stall.seconds for stall in stalls)
    with rig.cluster(workers=2, namespaces=True) as cluster:
        link_new_directory(cluster, "--copies", 2)
        here, there = (cluster.mount(worker, "/new") for worker in cluster.workers)
        seconds = workloads.checkpoint(here / LARGE_NAME, original).seconds
        workloads.verify(there / LARGE_NAME, original)
        yield "two-copies", PCACHE, seconds


def cap_links(rig: Rig, cluster: Cluster) -> float:
    """Caps every worker, and returns what plain TCP would carry over all their links, in MB/s."""
    assert isinstance(cluster.network, Namespaces)
    for worker in cluster.workers:
        cluster.network.cap(worker.host, LINK_BYTES_PER_SECOND)
    original = rig.local_copy(rig.data.large) / LARGE_NAME
    size = min(rig.data.large.file_bytes, 2 * LINK_BYTES_PER_SECOND)
    one = tcp_rate(cluster.workers[0].host, cluster.network.switch, original, size)
    return len(cluster.workers) * one / MB


def scaled_reads(workers: int, rig: Rig) -> Figures:
    total = workers * LINK_BYTES_PER_SECOND * rig.data.sizes.load_seconds
    names = [f"{number:05}.tar" for number in range(int(total / SCALING_SHARD_BYTES))]
    part = Part(f"spread-{workers}", names, SCALING_SHARD_BYTES)
    with rig.cluster(workers, namespaces=True) as cluster:
        rig.link_warm(cluster, part)
        yield f"reads-{workers}", LINEAR, cap_links(rig, cluster)
        rate = rig.read_without_cache(cluster, part, READERS_A_WORKER * workers)
        yield f"reads-{workers}", PCACHE, rate / MB


def scaled_writes(workers: int, rig: Rig) -> Figures:
    file_bytes = min(SCALING_FILE_BYTES, rig.data.large.file_bytes // 8)
    with rig.cluster(workers, namespaces=True) as cluster:
        link_new_directory(cluster, "--copies", 2, "--upload-delay", "10m")
        yield f"writes-{workers}", LINEAR, cap_links(rig, cluster)
        seconds = rig.data.sizes.load_seconds
        loads = writers(cluster, cluster.workers, WRITERS_A_WORKER, seconds, file_bytes)
        with workloads.free_memory_kept_touched(2 * workers * LINK_BYTES_PER_SECOND, seconds):
            rate = rig.run_loads(cluster, loads)
        yield f"writes-{workers}", PCACHE, rate * file_bytes / MB


def creates(rig: Rig) -> Figures:
    seconds = rig.data.sizes.load_seconds
    with rig.cluster(workers=1, etcd=3) as cluster:
        assert cluster.etcd
        link_new_directory(cluster, "--upload-delay", "10m")
        # Straight to etcd's leader, which is the faster way.
        commit = ["commit", CLIENTS, seconds, f"etcd://{cluster.etcd.leader().address}"]
        yield "creates", OWN_COMMITS, rig.run_loads(cluster, [(cluster.network.switch, commit)])
        loads = writers(cluster, cluster.workers * CLIENTS, 1, seconds, 0)
        yield "creates", PCACHE, rig.run_loads(cluster, loads)


def master_lost(fate: str, rig: Rig) -> Figures:
    """Each master in turn, since one serves the link and one, perhaps the same, leads."""
    with rig.cluster(workers=2, etcd=3, masters=2) as cluster:
        link_new_directory(cluster)
        mount = cluster.mount(cluster.workers[0], "/new")
        longest = 0.0
        for master in cluster.masters:
            cluster.leader()
            with ThreadPoolExecutor(1) as pool:
                last = time.perf_counter()
                end = last + FAILOVER_SECONDS
                lost = pool.submit(getattr(master, fate))
                while last < end:
                    write_synced(mount / f"{master.name}-{last}", b"step")
                    began, last = last, time.perf_counter()
                    longest = max(longest, last - began)
                lost.result()
            if fate == "pause":
                master.resume()
            else:
                master.start()
        yield f"master-{fate}", PCACHE, longest


def shuffle_and_sort(rig: Rig) -> Figures:
    def rate(views: Sequence[Path]) -> float:
        job = GraySort(views, SORT_PARTS, rig.data.large.file_bytes // SORT_PARTS // RECORD_BYTES)
        return job.total_bytes / job.run() / MB

    with tempfile.TemporaryDirectory(dir=rig.work) as local:
        yield "sort", ONE_DISK, rate([Path(local)] * SORT_NODES)
    with rig.cluster(workers=SORT_NODES, namespaces=True) as cluster:
        link_new_directory(cluster, "--copies", 2, "--upload-delay", "10m")
        yield "sort", PCACHE, rate([cluster.mount(each, "/new").path for each in cluster.workers])


def compacted_bytes(cluster: Cluster) -> int:
    """The size of etcd's file without history or free pages."""
    assert cluster.etcd
    ctl = partial(cluster.etcd.ctl, "--command-timeout=10m", "--write-out=json")

    def status() -> tuple[int, int]:
        reply = json.loads(ctl("endpoint", "status").stdout)[0]["Status"]
        return reply["header"]["revision"], reply["dbSize"]

    ctl("put", "/compacted", "now")  # So that there is a revision which PCache has not compacted.
    ctl("compaction", "--physical", status()[0])
    ctl("defrag")
    return status()[1]


def million_files(rig: Rig) -> Figures:
    batches, workers = 10, 2
    each = rig.data.sizes.persisted_files // batches // workers
    files = each * workers * batches
    with rig.cluster(workers, etcd=1) as cluster:
        origin = link_new_directory(cluster)
        mount = cluster.mount(None, "/new", deadline=batches * PERSIST_SECONDS)
        for batch in map(str, range(batches)):
            (mount / batch).mkdir()
            what = TINY_FILE_BYTES, each, f"/new/{batch}"
            loads = writers(cluster, cluster.workers, CLIENTS, NO_LIMIT, *what)
            rig.run_loads(cluster, loads)
            for command in ("persist", "refresh"):
                cluster.run(command, f"pcache:///new/{batch}", timeout=PERSIST_SECONDS)
        persisted = sum(path.stat().st_size == TINY_FILE_BYTES for path in origin.glob("*/*/*.bin"))
        store = cluster.json("status", "--store", timeout=PERSIST_SECONDS)["store"]
        if persisted != files or store["folded_entries"] < files:
            raise RuntimeError(f"of {files} files, {persisted} were persisted, leaving {store}")
        yield "million-files", PCACHE, compacted_bytes(cluster) / files


@dataclass(frozen=True)
class ClusterTrial:
    run: Callable[[Rig], Figures]
    once: bool = False


CLUSTER_TRIALS = {
    "peer-read": ClusterTrial(peer_read),
    "origin-bytes": ClusterTrial(cold_model),
    "two-copies": ClusterTrial(two_copies),
    **{f"reads-{n}": ClusterTrial(partial(scaled_reads, n)) for n in WORKER_COUNTS},
    **{f"writes-{n}": ClusterTrial(partial(scaled_writes, n)) for n in WORKER_COUNTS},
    "sort": ClusterTrial(shuffle_and_sort),
    "creates": ClusterTrial(creates),
    **{f"master-{f}": ClusterTrial(partial(master_lost, f)) for f in ("kill", "pause", "stop")},
    "million-files": ClusterTrial(million_files, once=True),
}
