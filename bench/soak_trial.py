"""Mixed work for a long time, on one node and on a cluster, watching for leaks."""

import fcntl
import mmap
import os
import random
import statistics
import sys
import time
import urllib.request
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from bench.cluster_trials import ClusterTrial, Figures, Rig
from bench.data import FULL, MIB
from bench.origin import BUCKET
from bench.rows import EARLIER
from bench.systems import PCACHE
from bench.trials import MB
from bench.workloads import WrongBytesError
from tests.e2e.support.data import content, read_afresh
from tests.e2e.support.mount import Mount
from tests.e2e.support.waiting import wait_until

SOAK_SECONDS = 20 * 60
QUICK_SOAK_SECONDS = 30
# Many, since each round of chores opens dozens of connections, which close before the next.
SAMPLES = 1100
FILES = 400
SIZES = [100, 5000, 20_000, 100_000, 300_000] * 6 + [3 * MIB, 10 * MIB]
STEP_PAUSE_SECONDS = 0.02
CHORE_PAUSE_SECONDS = 10


class Churn:
    """Keeps about FILES files, always under new names, and checks what it reads of them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.dice = random.Random(0)
        self.files: dict[Path, bytes] = {}
        self.steps = 0

    def run(self, until: float) -> None:
        changes = [self.append, self.overwrite, self.rename, self.remove]
        while time.monotonic() < until:
            self.steps += 1
            if len(self.files) < FILES:
                self.create()
            self.dice.choice([*changes, self.read, self.read, self.map])(self.any_file())
            time.sleep(STEP_PAUSE_SECONDS)

    def any_file(self) -> Path:
        return self.dice.choice(list(self.files))

    def new_name(self) -> Path:
        directory = self.root / f"{self.steps // 100}"
        directory.mkdir(exist_ok=True)
        return directory / f"{self.dice.getrandbits(64):x}"

    def create(self) -> None:
        self.overwrite(self.new_name())

    def overwrite(self, path: Path) -> None:
        self.files[path] = content(self.dice.choice(SIZES), self.steps)
        path.write_bytes(self.files[path])

    def append(self, path: Path) -> None:
        record = self.dice.randbytes(1000)
        with path.open("ab", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(record)
            os.fsync(file.fileno())
        self.files[path] += record

    def rename(self, path: Path) -> None:
        self.files[path.rename(self.new_name())] = self.files.pop(path)
        self.tidy(path.parent)

    def remove(self, path: Path) -> None:
        with path.open("rb") as file:
            path.unlink()
            self.check(path, file.read())
        del self.files[path]
        self.tidy(path.parent)

    def read(self, path: Path) -> None:
        self.check(path, read_afresh(path))

    def map(self, path: Path) -> None:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
            self.check(path, mapping[:])

    def check(self, path: Path, found: bytes) -> None:
        if found != self.files[path]:
            raise WrongBytesError(path)

    @staticmethod
    def tidy(directory: Path) -> None:
        if not os.listdir(directory):
            directory.rmdir()


def fill_caches(fs: Mount) -> None:
    """A cache remembers what it evicts, in a table that it makes at the first eviction."""
    block = content(32 * MIB)
    for number in range(12):
        (fs / f"filler-{number}").write_bytes(block)
        fs.persist()


def do_chores(fs: Mount, http: str, until: float) -> None:
    """What operators and their scripts do meanwhile."""
    (fs / "samples").mkdir()
    while time.monotonic() < until:
        for number in range(20):
            (fs / f"samples/{number}").write_bytes(os.urandom(5000))
        fs.persist(path="samples")
        fs.run("dataset", "create", "set", fs / "samples")
        fs.run("policy", "set", fs / ".datasets/set", "--delete-after", "1m")
        read_afresh(fs / ".datasets/set/latest/0")
        fs.run("evict", fs)
        fs.run("top", fs, "--count=1", "--interval=500ms")
        fs.run("trash", "ls", fs)
        with urllib.request.urlopen(f"http://{http}/metrics", timeout=30) as response:
            response.read()
        time.sleep(CHORE_PAUSE_SECONDS)


def usage(pid: int) -> tuple[float, int, int]:
    """Memory that is no file's, in MB; descriptors; and those of them that are not sockets."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    kib = sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem")))
    targets = []
    for entry in os.scandir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            targets.append(os.readlink(entry))
    return kib * 1024 / MB, len(targets), sum(not each.startswith("socket:") for each in targets)


def check_nothing_leaks(fs: Mount) -> None:
    fs.run("meta", "check")
    fs.run("rm", "-r", fs / "work", fs / "samples")
    fs.run("trash", "empty", fs)
    fs.persist()
    fs.run("meta", "check")
    if incidents := fs.status()["incidents"]:
        raise RuntimeError(f"there were incidents: {incidents}")


def trend(row: str, samples: Sequence[float]) -> Figures:
    """The first quarter is left out, since caches fill during it."""
    quarter = len(samples) // 4
    yield row, PCACHE, statistics.median(samples[-quarter:])
    yield row, EARLIER, statistics.median(samples[quarter : 2 * quarter])


def soak(rig: Rig) -> Figures:
    seconds = SOAK_SECONDS if rig.data.sizes == FULL else QUICK_SOAK_SECONDS
    life = seconds + 400
    urls = [f"s3://{BUCKET}/soak-{uuid.uuid4().hex[:8]}" for _ in range(2)]
    flags = ["--endpoint", rig.origin.endpoint, "--trash", "20s"]
    with rig.cluster(workers=0, masters=0) as cluster:
        # Small enough to be full within the first quarter.
        small = ["--cache-size", "256M", "--memory", "128M"]
        cluster.start(workers=2, master_flags=small[2:], worker_flags=small)
        https = [f"127.0.0.1:{cluster.network.new_port()}" for _ in urls]
        cluster.link("/data", urls[0], *flags)
        shared = cluster.mount(cluster.workers[0], "/data", "--http", https[0], deadline=life)
        flags += ["--http", https[1], *small]
        with closing(
            Mount(rig.binary, cluster.home / "one", urls[1], flags, os.environ, life)
        ) as one:
            mounts = [shared, one.start()]
            for fs in mounts:
                fill_caches(fs)
                (fs / "work").mkdir()
                fs.run("quota", "set", fs / "work", "--bytes", "10G", "--cache", "100M")
            pids = [one.pid, shared.pid, *(server.pid for server in cluster.servers)]
            until, samples = time.monotonic() + seconds, []
            with ThreadPoolExecutor(4) as pool:
                jobs = [pool.submit(Churn(fs / "work").run, until) for fs in mounts]
                jobs += [
                    pool.submit(do_chores, *each, until) for each in zip(mounts, https, strict=True)
                ]
                while time.monotonic() < until and not any(job.done() for job in jobs):
                    samples.append([usage(pid) for pid in pids if pid])
                    time.sleep(seconds / SAMPLES)
                for job in jobs:
                    job.result()
            for fs in mounts:
                check_nothing_leaks(fs)
            wait_until(lambda: one.status()["cache"]["dirty_bytes"] == 0, "the cache to be clean")
            wait_until(lambda: cluster.total("dirty_bytes") == 0, "the workers to be clean")
    for number in range(len(pids)):
        for field, what in enumerate(("MB", "descriptors", "files")):
            series = [sample[number][field] for sample in samples]
            step = -(-len(series) // 10)
            means = [statistics.mean(series[at : at + step]) for at in range(0, len(series), step)]
            print(
                f"  process {number}, {what}:", *(f"{mean:.0f}" for mean in means), file=sys.stderr
            )
    for name, part in (("one", slice(1)), ("cluster", slice(1, None))):
        for field, what in enumerate(("memory", "descriptors")):
            totals = [sum(each[field] for each in sample[part]) for sample in samples]
            yield from trend(f"soak-{name}-{what}", totals)


SOAK_TRIALS = {"soak-one-memory": ClusterTrial(soak, once=True)}
