"""The timed work, in plain Python.

Readers keep a few bytes of everything they read, and compare them with the local copy once the
clock has stopped. The `verify` functions then read again and compare every byte.
"""

import mmap
import multiprocessing
import os
import random
import statistics
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from pathlib import Path
from time import perf_counter, process_time

from bench.data import MIB

READERS = 16
READ_BYTES = MIB
WRITE_BYTES = 16 * MIB
SAMPLE_BYTES = 16
RELEASE_SECONDS = 0.125
RELEASE_AHEAD_SECONDS = 1.5


class WrongBytesError(Exception):
    pass


@dataclass(frozen=True)
class Progress:
    done: int
    seconds: float
    cpu_seconds: float = 0  # Of this process.

    @property
    def rate(self) -> float:
        return self.done / self.seconds


def shuffled(names: Iterable[str], seed: int) -> list[str]:
    order = list(names)
    random.Random(seed).shuffle(order)
    return order


def typical(measure: Callable[[], float], seconds: float) -> float:
    """The median of as many measurements as start within `seconds`: one warm pass is too short."""
    deadline = perf_counter() + seconds
    values = [measure()]
    while perf_counter() < deadline:
        values.append(measure())
    return statistics.median(values)


def touch_free_memory(size: int) -> None:
    """Call it just before work that fills page caches.

    A virtual machine may give free pages back to its host within seconds, and then pays more for
    each new one than any of the systems spends on it.
    """
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        # The second pass is quick, and brings back what went during the first.
        for _ in range(2):
            memory.madvise(mmap.MADV_DONTNEED)
            _touch(memory)


@contextmanager
def free_memory_kept_touched(bytes_per_second: int, seconds: float) -> Iterator[None]:
    """`touch_free_memory` for work that outlasts its effect: frees pages as they are needed."""
    step = int(bytes_per_second * RELEASE_SECONDS) // MIB * MIB
    ahead = int(RELEASE_AHEAD_SECONDS / RELEASE_SECONDS) * step
    size = ahead + int(seconds / RELEASE_SECONDS) * step
    over = threading.Event()

    def release() -> None:
        for offset in range(ahead, size, step):
            if over.wait(RELEASE_SECONDS):
                return
            memory.madvise(mmap.MADV_DONTNEED, offset, step)

    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory, ThreadPoolExecutor(1) as pool:
        memory.madvise(mmap.MADV_HUGEPAGE)
        _touch(memory)
        memory.madvise(mmap.MADV_DONTNEED, 0, ahead)
        pool.submit(release)
        try:
            yield
        finally:
            over.set()


def _touch(memory: mmap.mmap) -> None:
    memory[:: mmap.PAGESIZE] = bytes(len(range(0, len(memory), mmap.PAGESIZE)))


def drop_pages(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def check_samples(original: Path, samples: Iterable[tuple[int, bytes]]) -> None:
    """Each sample is an offset and the bytes that came just before it."""
    with original.open("rb") as file:
        # Reading ahead would fill memory with it.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for end, sample in samples:
            if os.pread(file.fileno(), SAMPLE_BYTES, end - SAMPLE_BYTES) != sample:
                raise WrongBytesError(f"{original.name}, before offset {end}")


def verify(path: Path, original: Path) -> None:
    with path.open("rb") as ours, original.open("rb") as theirs:
        while (block := ours.read(READ_BYTES)) == theirs.read(READ_BYTES):
            if not block:
                return
    raise WrongBytesError(str(path))


def verify_files(root: Path, original: Path, names: list[str]) -> None:
    def verify_share(reader: int) -> None:
        for name in names[reader::READERS]:
            verify(root / name, original / name)

    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(verify_share, range(READERS)))


def read_large(path: Path, original: Path) -> Progress:
    buffer = bytearray(READ_BYTES)
    samples, done = [], 0
    start, cpu = perf_counter(), process_time()
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            done += count
            samples.append((done, bytes(buffer[count - SAMPLE_BYTES : count])))
    progress = Progress(done, perf_counter() - start, process_time() - cpu)
    if done != original.stat().st_size:
        raise WrongBytesError(f"{path} ended after {done} bytes")
    check_samples(original, samples)
    return progress


def load_mapped(path: Path, original: Path, cap_seconds: float = inf) -> Progress:
    """Copies a file out of a mapping, as a safetensors loader does."""
    # In a child, because an I/O error under a mapping is a SIGBUS.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_load_mapped, path, original, cap_seconds).result()


def _load_mapped(path: Path, original: Path, cap_seconds: float) -> Progress:
    buffer = memoryview(bytearray(READ_BYTES))
    samples, done = [], 0
    start = perf_counter()
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping,
        memoryview(mapping) as view,
    ):
        while done < len(view) and perf_counter() - start < cap_seconds:
            buffer[:] = view[done : done + READ_BYTES]
            done += READ_BYTES
            samples.append((done, bytes(buffer[-SAMPLE_BYTES:])))
    seconds = perf_counter() - start
    check_samples(original, samples)
    return Progress(done, seconds)


def walk(root: Path, file_bytes: int, cap_seconds: float = inf) -> Progress:
    """Lists every folder and stats every file, on one thread."""
    done = 0
    start = perf_counter()
    for folder, _, names in os.walk(root):
        for name in names:
            if os.stat(f"{folder}/{name}").st_size != file_bytes:
                raise WrongBytesError(f"the size of {folder}/{name}")
        done += len(names)
        if done and perf_counter() - start > cap_seconds:
            break
    return Progress(done, perf_counter() - start)


def read_files(
    root: Path,
    original: Path,
    names: list[str],
    readers: int,
    cap_seconds: float = inf,
    keep_pages: bool = True,
) -> tuple[Progress, list[str]]:
    """Opens, reads and closes each file. Also returns the names that there was time for."""
    queue = iter([(name, f"{root}/{name}") for name in names])
    samples: dict[str, tuple[int, bytes]] = {}

    def read_some(_: int) -> None:
        for name, path in queue:
            with open(path, "rb", buffering=0) as file:
                content = file.read()
                if not keep_pages:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            samples[name] = (len(content), content[-SAMPLE_BYTES:])
            if perf_counter() - start > cap_seconds:
                return

    with ThreadPoolExecutor(readers) as pool:
        start, cpu = perf_counter(), process_time()
        list(pool.map(read_some, range(readers)))
        progress = Progress(len(samples), perf_counter() - start, process_time() - cpu)
    for name, sample in samples.items():
        if sample[0] != (original / name).stat().st_size:
            raise WrongBytesError(f"{root / name} ended after {sample[0]} bytes")
        check_samples(original / name, [sample])
    return progress, list(samples)


def checkpoint(path: Path, original: Path) -> Progress:
    """Writes a copy of `original` from memory, fsyncs it and renames it to `path`."""
    partial = path.with_suffix(".tmp")
    with (
        original.open("rb") as source,
        mmap.mmap(source.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ) as state,
        memoryview(state) as view,
    ):
        touch_free_memory(5 * len(view) // 2)
        start, cpu = perf_counter(), process_time()
        with partial.open("wb") as file:
            for offset in range(0, len(view), WRITE_BYTES):
                file.write(view[offset : offset + WRITE_BYTES])
            file.flush()
            os.fsync(file.fileno())
        partial.rename(path)
        return Progress(len(view), perf_counter() - start, process_time() - cpu)
