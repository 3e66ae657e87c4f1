"""A trial takes a new, cold mount of one system and yields the figures of a few rows."""

import os
import re
import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import workloads
from bench.data import LARGE_NAME, MIB, Data, Part
from bench.rows import CACHE_SHARE, MEMORY_BYTES
from bench.systems import EXT4, NEVER_COLD, PCACHE, SEAWEEDFS, Mount, PCache, System
from bench.workloads import READERS, shuffled, typical

# A row and its figure; and the way in, if the trial chose the best of several.
Figures = Iterator[tuple[str, float] | tuple[str, float, str]]
GB = 1e9
MB = 1e6
MICROSECONDS = 1e6


def prepare(system: System, data: Data, part: Part) -> Path:
    """Puts `part` in the bucket and returns its local copy."""
    system.origin.publish(part, data.root)
    os.sync()  # An earlier trial's writes must not be charged to this one.
    return data.root / part.prefix


class CpuMeter:
    """The processor time of a reader and of its mount's daemon, for each unit of some work."""

    def __init__(self, mount: Mount) -> None:
        self._clock = None if mount.pid is None else ~mount.pid << 3 | 2  # clock_getcpuclockid
        self._seconds = 0.0
        self._done = 0

    def _daemon_seconds(self) -> float:
        return 0 if self._clock is None else time.clock_gettime(self._clock)

    def run(self, work: Callable[[], workloads.Progress]) -> workloads.Progress:
        before = self._daemon_seconds()
        progress = work()
        self._seconds += progress.cpu_seconds + self._daemon_seconds() - before
        self._done += progress.done
        return progress

    def figure(self, system: System, row: str, scale: float) -> Figures:
        if system.name != SEAWEEDFS:  # Much of its work is its server's.
            yield f"{row}-cpu", scale * self._seconds / self._done


def new_folder(system: System) -> str:
    prefix = f"written-{uuid.uuid4().hex[:8]}"
    system.origin.make_folder(prefix)
    return prefix


def large_file(system: System, data: Data) -> Figures:
    original = prepare(system, data, data.large) / LARGE_NAME
    with system.mount(data.large.prefix) as mount:
        path = mount.path / LARGE_NAME
        cold_cpu, warm_cpu = CpuMeter(mount), CpuMeter(mount)

        def warm(read: Callable[[Path, Path], workloads.Progress]) -> float:
            if system.name != EXT4:
                workloads.drop_pages(path)
            return warm_cpu.run(partial(read, path, original)).rate / GB

        workloads.touch_free_memory(3 * data.large.file_bytes)
        cold = cold_cpu.run(partial(workloads.read_large, path, original))
        workloads.verify(path, original)
        os.sync()
        if system.name not in NEVER_COLD:
            yield "cold-read", cold.rate / GB
            yield from cold_cpu.figure(system, "cold-read", GB)
        seconds = data.sizes.cap_seconds / 5
        yield "warm-read", typical(partial(warm, workloads.read_large), seconds)
        yield from warm_cpu.figure(system, "warm-read", GB)
        workloads.touch_free_memory(2 * data.large.file_bytes)
        yield "warm-map", typical(partial(warm, workloads.load_mapped), seconds)


def cold_map(system: System, data: Data) -> Figures:
    original = prepare(system, data, data.large) / LARGE_NAME
    with system.mount(data.large.prefix) as mount:
        path = mount.path / LARGE_NAME
        workloads.touch_free_memory(3 * data.large.file_bytes)
        progress = workloads.load_mapped(path, original, data.sizes.cap_seconds)
        if progress.done == data.large.file_bytes:
            workloads.verify(path, original)
        yield "cold-map", progress.rate / GB


def cold_walk(system: System, data: Data) -> Figures:
    prepare(system, data, data.small)
    system.origin.recall(data.small.prefix)
    files, cap = len(data.small.names), data.sizes.cap_seconds
    with system.mount(data.small.prefix) as mount:
        workloads.touch_free_memory(data.large.file_bytes // 2)
        progress = workloads.walk(mount.path, data.small.file_bytes, cap)
        if progress.done != files and progress.seconds < cap:
            raise workloads.WrongBytesError(f"the walk found {progress.done} of {files} files")
        yield "cold-walk", files / progress.rate


def small_files(system: System, data: Data) -> Figures:
    original = prepare(system, data, data.small)
    cap = data.sizes.cap_seconds
    with system.mount(data.small.prefix) as mount:
        cold_cpu, warm_cpu = CpuMeter(mount), CpuMeter(mount)
        cached = data.small.names

        def read(seed: int, readers: int, seconds: float) -> workloads.Progress:
            nonlocal cached
            order = shuffled(cached, seed)
            progress, reached = workloads.read_files(mount.path, original, order, readers, seconds)
            cached = reached if readers > 1 else cached
            return progress

        # Prefetching is slow at first and fast at the end, so only the whole job gives its rate.
        cold = cold_cpu.run(partial(read, 1, READERS, 4 * cap))
        workloads.verify_files(mount.path, original, cached)
        os.sync()
        if system.name not in NEVER_COLD:
            yield "cold-small", cold.rate
            yield from cold_cpu.figure(system, "cold-small", MICROSECONDS)
        yield (
            "warm-small",
            typical(lambda: warm_cpu.run(partial(read, 2, 1, cap / 2)).rate, cap / 5),
        )
        yield from warm_cpu.figure(system, "warm-small", MICROSECONDS)


def checkpoint(system: System, data: Data) -> Figures:
    original = prepare(system, data, data.large) / LARGE_NAME
    with system.mount(new_folder(system)) as mount:
        cpu = CpuMeter(mount)
        stall = cpu.run(partial(workloads.checkpoint, mount.path / LARGE_NAME, original))
        workloads.verify(mount.path / LARGE_NAME, original)
        yield "checkpoint", stall.seconds
        yield from cpu.figure(system, "checkpoint", GB)


def epochs(system: System, data: Data) -> Figures:
    original = prepare(system, data, data.shards)
    names = data.shards.names
    total = len(names) * data.shards.file_bytes
    with system.mount(data.shards.prefix, f"--cache-size={round(total * CACHE_SHARE)}") as mount:
        fetched = []
        for epoch in range(3):
            before = system.origin.bytes_served()
            # A dataset that outgrows the disk has long outgrown the kernel's page cache.
            order = shuffled(names, epoch)
            workloads.read_files(mount.path, original, order, READERS, keep_pages=False)
            fetched.append(system.origin.bytes_served() - before)
        workloads.verify_files(mount.path, original, names)
        yield "epoch-hits", 100 * (1 - statistics.mean(fetched[1:]) / total)


def folded_bytes(system: System, mount: Mount, files: int) -> float:
    assert isinstance(system, PCache)
    system.run("persist", mount.path)
    system.run("refresh", mount.path)
    store = system.status(mount, "--store")["store"]
    if store["folded_entries"] < files:
        raise RuntimeError(f"not all of {files} files were folded: {store}")
    return float(store["bytes"] / files)


def store_size(system: System, data: Data) -> Figures:
    original = prepare(system, data, data.small)
    with system.mount(data.small.prefix) as mount:
        workloads.walk(mount.path, data.small.file_bytes)
        yield "store-found", folded_bytes(system, mount, len(data.small.names))
    with system.mount(new_folder(system)) as mount:
        names = data.small.names[: data.sizes.written_files]
        for name in names:
            (mount.path / name).parent.mkdir(exist_ok=True)
            (mount.path / name).write_bytes((original / name).read_bytes())
        yield "store-written", folded_bytes(system, mount, len(names))


def resident_bytes(mount: Mount, field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{mount.pid}/status").read_text())
    assert match
    return int(match[1]) * 1024


def memory(system: System, data: Data) -> Figures:
    large, small, shards = (prepare(system, data, p) for p in (data.large, data.small, data.shards))
    model, cap = large / LARGE_NAME, data.sizes.cap_seconds
    with system.mount("", f"--memory={MEMORY_BYTES // MIB}M") as mount:
        time.sleep(1)
        yield "idle-memory", resident_bytes(mount, "VmRSS") / MB
        with ThreadPoolExecutor(4) as pool:
            jobs: list[Future[object]] = [
                pool.submit(workloads.read_large, mount.path / large.name / LARGE_NAME, model),
                pool.submit(workloads.checkpoint, mount.path / f"{uuid.uuid4().hex}.bin", model),
            ]
            for copy, part in ((small, data.small), (shards, data.shards)):
                root, order = mount.path / part.prefix, shuffled(part.names, 1)
                jobs.append(pool.submit(workloads.read_files, root, copy, order, READERS, cap))
            for job in jobs:
                job.result()
        yield "busy-memory", resident_bytes(mount, "VmHWM") / MB


@dataclass(frozen=True)
class Trial:
    run: Callable[[System, Data], Figures]
    rows: tuple[str, ...]
    applies: Callable[[str], bool] = lambda system: True
    # Counts that do not depend on the machine's mood, and long searches, are taken once.
    once: bool = False


TRIALS = [
    Trial(large_file, ("cold-read", "warm-read", "warm-map", "cold-read-cpu", "warm-read-cpu")),
    Trial(cold_map, ("cold-map",), lambda system: system not in NEVER_COLD),
    Trial(cold_walk, ("cold-walk",), lambda system: system not in NEVER_COLD),
    Trial(small_files, ("cold-small", "warm-small", "cold-small-cpu", "warm-small-cpu")),
    Trial(checkpoint, ("checkpoint", "checkpoint-cpu")),
    Trial(epochs, ("epoch-hits",), lambda system: system == PCACHE),
    Trial(memory, ("idle-memory", "busy-memory"), lambda system: system == PCACHE),
    Trial(store_size, ("store-found", "store-written"), lambda system: system == PCACHE, once=True),
]
