"""One run of the chaos test, from an empty cluster to the checker's verdict."""

import collections
import contextlib
import math
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..bucket import Bucket
from ..cluster import Cluster
from ..data import MIB, digest, write_synced
from ..proxy import Proxy
from . import checker, history, workloads
from .checker import Rule, Violation
from .contents import encode
from .faults import LEASE_SECONDS, Fault, Nemesis
from .history import Kind, Operation, Outcome, Recorder

# The last mount has no cache, and holds a key.
SIZES = {"worker": 3, "master": 2, "etcd": 3, "mount": 4}

_NODES = SIZES["mount"]
# Inside the link, so that it is missing while a mount is.
_TOP = "run"
_COLD_FILES = {"files/000000-cold": 20 * MIB, "files/000001-cold": 5000}
_PARALLEL_READS = 4


class Trial:
    """`patience` is how many seconds each step of the recovery may take."""

    def __init__(self, cluster: Cluster, bucket: Bucket, proxy: Proxy, patience: float) -> None:
        self._cluster = cluster
        self._bucket = bucket
        self._proxy = proxy
        self._patience = patience
        self._records = cluster.home / "history"
        self._records.mkdir()
        self._recorder = Recorder(self._records / "outside", _NODES)

    def start(self, copies: int = 2, upload_delay: str = "500ms") -> None:
        cluster = self._cluster
        lease = ("--lease-ttl", f"{LEASE_SECONDS}s")
        cluster.start(SIZES["worker"], SIZES["master"], SIZES["etcd"], master_flags=lease)
        self._fill_bucket()
        flags = ("--copies", copies, "--upload-delay", upload_delay, "--refresh", "10s")
        cluster.link("/chaos", self._bucket.url, *flags, endpoint=self._proxy.endpoint)
        for worker in cluster.workers:
            cluster.mount(worker, "/chaos", deadline=24 * 3600)
        cluster.mount(None, "/chaos", key=cluster.add_key("chaos", "/chaos"), deadline=24 * 3600)
        for directory in workloads.DIRECTORIES:
            (cluster.mounts[0] / _TOP / directory).mkdir(exist_ok=True)

    def run(self, seed: int, faults: Sequence[Fault]) -> list[Violation]:
        programs = [self._launch(node, seed) for node in range(_NODES)]
        try:
            violations = self._await_progress()
            began = time.monotonic()
            Nemesis(self._cluster, self._proxy).run(faults)
            ended = time.monotonic()
            violations += self._await_progress()
            for program in programs:
                program.stdin.close()
            for program in programs:
                assert program.wait(self._patience + 120) == 0, "a workload broke"
        finally:
            for program in programs:
                program.kill()

        violations += self._persist()
        trees = self._read_everything()
        done = self.history()
        counter = (self._bucket.get(f"{_TOP}/{workloads.COUNTER}") or b"").strip(b"\0") or b"-1"
        print(f"{len(faults)} faults in {ended - began:.0f} s\n{_summary(done)}")
        return [
            *checker.check_history(done),
            *checker.check_counter(done, int(counter)),
            *checker.check_convergence(trees, done),
            *checker.check_progress(done, _NODES, began, ended, least=len(faults) // 2),
            *violations,
        ]

    def create(self, node: int, name: str, size: int) -> None:
        """Adds to the history a file that no workload reads, so that no reader keeps a copy."""
        with self._recorder.record(Kind.CREATE, name, size=size) as operation:
            path = self._cluster.mounts[node] / _TOP / name
            write_synced(path, encode(name, operation.id, 0, size))
            operation.outcome = Outcome.OK
        assert operation.ok, operation

    def history(self) -> list[Operation]:
        return history.load(sorted(self._records.iterdir()))

    def _fill_bucket(self) -> None:
        tables = {workloads.table_of(node): workloads.TABLE_BYTES for node in range(_NODES)}
        for name, size in (_COLD_FILES | tables).items():
            with self._recorder.record(Kind.CREATE, name, size=size) as operation:
                self._bucket.put(f"{_TOP}/{name}", encode(name, operation.id, 0, size))
                operation.outcome = Outcome.OK
        self._bucket.put(f"{_TOP}/{workloads.COUNTER}", workloads.COUNTER_FORMAT % 0)

    def _launch(self, node: int, seed: int) -> subprocess.Popen:
        top = self._cluster.mounts[node] / _TOP
        arguments = map(str, [top, self._records / f"node{node}", node, _NODES, seed])
        return subprocess.Popen(
            [sys.executable, "-B", "-m", workloads.__name__, *arguments],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
        )

    def _await_progress(self) -> list[Violation]:
        """Everything works: before the faults, and after them."""
        since = time.monotonic()
        while True:
            time.sleep(1)
            stalled = checker.check_progress(self.history(), _NODES, since, math.inf, least=1)
            if not stalled or time.monotonic() > since + self._patience:
                return stalled

    def _persist(self) -> list[Violation]:
        timeout = self._patience
        command = ("persist", "pcache:///chaos", "--timeout", f"{timeout}s")
        persisted = self._cluster.run(*command, check=False, timeout=timeout + 60)
        violations = [Violation(Rule.DIVERGED, persisted.stderr)] if persisted.returncode else []
        # A file that was lost and then replaced shows only here.
        return violations + [
            Violation(Rule.LOST if incident["kind"] == "lost" else Rule.DIVERGED, str(incident))
            for incident in self._cluster.status()["incidents"]
            if incident["kind"] != "rolled_back"  # The history shows whether that was allowed.
        ]

    def _read_everything(self) -> dict[str, dict[str, str]]:
        """Records a final read of every name, and returns what each node and the bucket have."""
        names = sorted({each.name for each in self.history()} - {workloads.COUNTER})
        tops = [mount / _TOP for mount in self._cluster.mounts]
        recorder = Recorder(self._records / "final", _NODES + 1)
        readers = [workloads.Node(top, recorder, 0, _NODES) for top in tops]
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            finals = [
                pool.submit(readers[index % _NODES].read_one, name, final=True)
                for index, name in enumerate(names)
            ]
            for final in finals:
                final.result()
            trees = {f"node {node}": tree for node, tree in enumerate(pool.map(_digests, tops))}
            keys = self._bucket.keys()
            stored = pool.map(lambda key: digest(self._bucket.get(key) or b""), keys)
            names = (key.removeprefix(f"{_TOP}/") for key in keys)
            return trees | {"bucket": dict(zip(names, stored, strict=True))}


def _digests(top: Path) -> dict[str, str]:
    digests = {}
    for directory, _, files in os.walk(top):
        for path in (Path(directory, file) for file in files):
            name = str(path.relative_to(top))
            digests[name] = "unreadable"
            with contextlib.suppress(OSError):
                digests[name] = digest(path.read_bytes())
    return digests


def _summary(done: Sequence[Operation]) -> str:
    lines = []
    for kind in Kind:
        operations = [each for each in done if each.kind == kind]
        results = collections.Counter(f"{each.outcome} {each.error}".strip() for each in operations)
        counts = ", ".join(f"{count} {result}" for result, count in results.most_common())
        slowest = max((each.end - each.start for each in operations), default=0)
        lines.append(f"{kind}: {counts}; slowest {slowest:.1f} s")
    written = sum(each.size for each in done if each.ok)
    return "\n".join([*lines, f"{written // MIB} MiB written and acknowledged"])
