"""One node's programs: python -m support.chaos.workloads DIRECTORY HISTORY NODE NODES SEED.

They run until standard input ends, and take errors in their stride.
"""

import contextlib
import errno
import fcntl
import itertools
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..data import KIB, MIB
from .contents import BLOCK_BYTES, SMALLEST_BYTES, decode, encode
from .history import Kind, Operation, Outcome, Recorder

DIRECTORIES = ("files", "logs", "shared", "tables", "claims", "temporary")
COUNTER = "counter"
COUNTER_FORMAT = b"%020d"
TABLE_BYTES = 2 * MIB

_SHARED_FILES = 4
_APPENDS_TO_A_LOG = 30
_FILES_AWAITING_DELETION = 3
_RECENT_NAMES = 12
_CLAIM_SECONDS = 0.5
_STRIPE_BYTES = 8 * MIB
# The kernel splits longer writes at odd offsets, and a commit may fall between the parts.
_WRITE_BYTES = 512 * KIB


def table_of(node: int) -> str:
    return f"tables/{node}"


class Node:
    """Each public method is a workload: a generator that yields how long to rest."""

    def __init__(self, directory: Path, recorder: Recorder, number: int, nodes: int) -> None:
        self._directory = directory
        self._recorder = recorder
        self._number = number
        self._nodes = nodes

    def create_and_delete(self, chance: random.Random) -> Iterator[float]:
        doomed = []
        for serial in itertools.count():
            name, size = f"files/{serial:06}-{self._number}", _size(chance)
            with self._do(Kind.CREATE, name, size=size) as (operation, root):
                _write(root, name, os.O_CREAT | os.O_EXCL, operation)
            # What is kept shows at the end whether it was lost, but must fit on the disk.
            if chance.random() < (0.85 if size > MIB else 0.5):
                doomed.append(name)
            if len(doomed) > _FILES_AWAITING_DELETION:
                self._delete(doomed.pop(0))
            yield chance.uniform(0, 1)

    def replace(self, chance: random.Random) -> Iterator[float]:
        while True:
            name = f"shared/{chance.randrange(_SHARED_FILES)}"
            if name == "shared/0" and chance.random() < 0.4:
                self._delete(name)
                continue
            with self._do(Kind.REPLACE, name, size=_size(chance)) as (operation, root):
                temporary = f"temporary/{operation.id}"
                try:
                    _write(root, temporary, os.O_CREAT | os.O_EXCL, operation)
                finally:
                    operation.outcome = Outcome.FAILED
                operation.outcome = Outcome.UNKNOWN
                os.rename(temporary, name, src_dir_fd=root, dst_dir_fd=root)
                operation.outcome = Outcome.OK
            yield chance.uniform(0, 1.2)

    def append(self, chance: random.Random) -> Iterator[float]:
        for serial in itertools.count():
            name = f"logs/{serial // _APPENDS_TO_A_LOG:06}-{self._number}"
            size = chance.choice([1, 1, 2, 16]) * BLOCK_BYTES
            with self._do(Kind.APPEND, name, size=size) as (operation, root):
                _write(root, name, os.O_CREAT | os.O_APPEND, operation)
            yield chance.uniform(0, 0.6)

    def overwrite(self, chance: random.Random) -> Iterator[float]:
        name = table_of(self._number)
        while True:
            size = chance.choice([1, 3, 64]) * BLOCK_BYTES
            offset = chance.randrange(0, TABLE_BYTES - size + 1, BLOCK_BYTES)
            with self._do(Kind.OVERWRITE, name, offset=offset, size=size) as (operation, root):
                _write(root, name, 0, operation)
            yield chance.uniform(0, 1)

    def claim(self, _: random.Random) -> Iterator[float]:
        """Every node wakes at the same instant, and wants the same name."""
        while True:
            turn = int(time.monotonic() / _CLAIM_SECONDS) + 1
            yield turn * _CLAIM_SECONDS - time.monotonic()
            name = f"claims/{turn}"
            with self._do(Kind.CLAIM, name) as (operation, root):
                with _certain_failure(operation, errno.EEXIST):
                    with _opened(root, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL):
                        operation.outcome = Outcome.OK

    def increment(self, chance: random.Random) -> Iterator[float]:
        while True:
            with self._do(Kind.INCREMENT, COUNTER) as (operation, root):
                operation.outcome = Outcome.FAILED
                with _opened(root, COUNTER, os.O_RDWR) as file:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    locked = time.monotonic()
                    text = os.pread(file, 100, 0)
                    operation.count = int(text) if text.isdigit() else -1
                    # Long enough for faults to find a holder.
                    time.sleep(chance.uniform(0, 0.1))
                    # If the write is acknowledged, the lock cannot have been lost before it.
                    operation.held = (locked, time.monotonic())
                    operation.outcome = Outcome.UNKNOWN
                    os.pwrite(file, COUNTER_FORMAT % (operation.count + 1), 0)
                    os.fsync(file)
                    operation.outcome = Outcome.OK
            yield chance.uniform(0, 0.6)

    def read(self, chance: random.Random) -> Iterator[float]:
        """Prefers what is new or has just been deleted, whichever node did that."""
        seen: dict[str, set[str]] = {"files": set(), "logs": set()}
        while True:
            directory = chance.choice(["files", "files", "logs", "shared", "shared", "tables"])
            if directory == "shared":
                self.read_one(f"shared/{chance.randrange(_SHARED_FILES)}")
            elif directory == "tables":
                self.read_one(table_of(chance.randrange(self._nodes)))
            else:
                with contextlib.suppress(OSError):
                    seen[directory].update(os.listdir(self._directory / directory))
                writer = f"-{chance.randrange(self._nodes)}"
                names = sorted(seen[directory])
                if chance.random() < 0.8:
                    recent = 1 if directory == "logs" else _RECENT_NAMES
                    names = [name for name in names if name.endswith(writer)][-recent:]
                if names:
                    self.read_one(f"{directory}/{chance.choice(names)}")
            yield chance.uniform(0, 0.4)

    def read_one(self, name: str, final: bool = False) -> None:
        with self._do(Kind.READ, name, final=final) as (operation, root):
            operation.outcome = Outcome.FAILED
            try:
                file = os.open(name, os.O_RDONLY, dir_fd=root)
            except FileNotFoundError:
                operation.outcome = Outcome.OK
                return
            with open(file, "rb", buffering=0) as opened:
                operation.runs = decode(name, opened.readall())
            operation.outcome = Outcome.OK

    def _delete(self, name: str) -> None:
        with self._do(Kind.DELETE, name) as (operation, root):
            with _certain_failure(operation, errno.ENOENT):
                os.unlink(name, dir_fd=root)
                operation.outcome = Outcome.OK

    @contextlib.contextmanager
    def _do(self, kind: Kind, name: str, **details) -> Iterator[tuple[Operation, int]]:
        # By path, the bare mount point of a restarting mount would say that files are missing.
        while True:
            try:
                root = os.open(self._directory, os.O_PATH)
                break
            except OSError:
                time.sleep(0.1)
        with self._recorder.record(kind, name, **details) as operation:
            yield operation, root
        os.close(root)


def _size(chance: random.Random) -> int:
    """Mostly small, and now and then two or three stripes."""
    limits = chance.choices(
        [(0, 0), (0, 64 * KIB), (0, MIB), (_STRIPE_BYTES, 2 * _STRIPE_BYTES + MIB)], [6, 10, 4, 1]
    )[0]
    whole_blocks = chance.randint(*limits) // BLOCK_BYTES * BLOCK_BYTES
    return whole_blocks + chance.randint(SMALLEST_BYTES, BLOCK_BYTES)


@contextlib.contextmanager
def _opened(root: int, name: str, flags: int) -> Iterator[int]:
    file = os.open(name, flags, 0o644, dir_fd=root)
    try:
        yield file
    finally:
        os.close(file)


@contextlib.contextmanager
def _certain_failure(operation: Operation, number: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == number:
            operation.outcome = Outcome.FAILED
        raise


def _write(root: int, name: str, flags: int, operation: Operation) -> None:
    data = memoryview(encode(operation.name, operation.id, operation.offset, operation.size))
    with _opened(root, name, os.O_WRONLY | flags) as file:
        if operation.offset:
            os.lseek(file, operation.offset, os.SEEK_SET)
        while data:
            data = data[os.write(file, data[:_WRITE_BYTES]) :]
        os.fsync(file)
        operation.outcome = Outcome.OK


def main(directory: str, history: str, number: str, nodes: str, seed: str) -> None:
    node = Node(Path(directory), Recorder(Path(history), int(number)), int(number), int(nodes))
    workloads = [node.create_and_delete, node.replace, node.append, node.overwrite, node.claim]
    workloads += [node.increment, node.read, node.read]
    stopping = threading.Event()

    def work(index: int, workload: Callable[[random.Random], Iterator[float]]) -> None:
        for rest in workload(random.Random(f"{seed} {number} {index}")):
            if stopping.wait(rest):
                return

    with ThreadPoolExecutor(len(workloads)) as pool:
        running = [pool.submit(work, *each) for each in enumerate(workloads)]
        sys.stdin.read()
        stopping.set()
    for each in running:
        each.result()


if __name__ == "__main__":
    main(*sys.argv[1:])
