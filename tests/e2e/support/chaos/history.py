"""What the workloads did, when, and what came of it. Times are of the machine's monotonic clock."""

import contextlib
import dataclasses
import enum
import errno
import itertools
import json
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from .contents import Run

_IDS_PER_NODE = 10**9


class Kind(enum.StrEnum):
    CREATE = "create"  # Writes a new file in place, and fsyncs it.
    REPLACE = "replace"  # Writes a temporary file, fsyncs it and renames it over the name.
    APPEND = "append"
    OVERWRITE = "overwrite"  # Part of a file that has one writer.
    DELETE = "delete"
    CLAIM = "claim"  # Creates an empty file with O_EXCL.
    INCREMENT = "increment"  # Adds one to a counter under flock.
    READ = "read"  # The whole file.


class Outcome(enum.StrEnum):
    OK = "ok"
    FAILED = "failed"  # Certainly had no effect.
    UNKNOWN = "unknown"  # May take effect, even after it has returned.


@dataclasses.dataclass
class Operation:
    id: int  # The bytes that it writes carry this.
    node: int
    kind: Kind
    name: str
    start: float
    end: float = math.inf
    outcome: Outcome = Outcome.UNKNOWN
    error: str = ""  # Such as "EIO".
    offset: int = 0
    size: int = 0
    runs: list[Run] | None = None  # What a read found; None if there was no such file.
    final: bool = False  # A read after all faults have ended, which must not fail.
    count: int | None = None  # What an increment found.
    held: tuple[float, float] | None = None  # A time during which an increment had the lock.

    @property
    def ok(self) -> bool:
        return self.outcome == Outcome.OK

    def __str__(self) -> str:
        times = f"{self.start:.3f} to {self.end:.3f}"
        result = f"{self.outcome} {self.error}".strip()
        return f"{self.kind} {self.id} of {self.name} on node {self.node} ({times}, {result})"


class Recorder:
    """Appends one node's operations to a file, as they start and again as they end. Thread-safe."""

    def __init__(self, path: Path, node: int) -> None:
        self._node = node
        self._ids = itertools.count(node * _IDS_PER_NODE + 1)
        self._path = path

    @contextlib.contextmanager
    def record(self, kind: Kind, name: str, **details) -> Iterator[Operation]:
        """The body sets the outcome as it learns more. An OSError ends it, and is noted."""
        operation = Operation(next(self._ids), self._node, kind, name, time.monotonic(), **details)
        self._write(operation)
        try:
            yield operation
        except OSError as error:
            operation.error = errno.errorcode[error.errno]
        operation.end = time.monotonic()
        self._write(operation)

    def _write(self, operation: Operation) -> None:
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps(vars(operation)).encode() + b"\n")


def load(paths: Iterable[Path]) -> list[Operation]:
    """In order of start. The files may still be growing."""
    records = {}
    for path in paths:
        for line in path.read_bytes().split(b"\n")[:-1]:
            record = json.loads(line)
            records[record["id"]] = record
    history = [Operation(**record) for record in records.values()]
    for operation in history:
        operation.kind, operation.outcome = Kind(operation.kind), Outcome(operation.outcome)
        operation.runs = operation.runs and [Run(*run) for run in operation.runs]
    return sorted(history, key=lambda operation: operation.start)
