"""A shuffle and sort in GraySort's shape: records of 100 bytes, whose first 10 are the key.

Each node has its own view of one directory, and a process. In the first phase it deals its inputs
into a file for each range of keys. In the second it sorts the files of its ranges, most of which
other nodes wrote, syncs the result and deletes them.
"""

import dataclasses
import multiprocessing
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from .data import write_synced

RECORD_BYTES = 100
_RECORD = np.dtype([("high", ">u8"), ("low", ">u2"), ("value", "V90")])


class UnsortedError(Exception):
    pass


def _load(path: Path) -> Any:
    return np.frombuffer(path.read_bytes(), _RECORD)


def _taken(records: Any, which: Any) -> bytes:
    return bytes(records.view(f"V{RECORD_BYTES}")[which].data)


def _fingerprint(records: Any) -> int:
    """A sum over records, so their order does not matter, in which every word's place does."""
    words = records.view(np.uint32).reshape(len(records), -1)
    weights = np.arange(1, 2 * words.shape[1], 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    sums = words @ weights
    return int(((sums ^ (sums >> np.uint64(29))) * sums).sum())


@dataclasses.dataclass(frozen=True)
class GraySort:
    views: Sequence[Path]
    parts: int  # Inputs, and also ranges of keys.
    records_a_part: int

    @property
    def total_bytes(self) -> int:
        return self.parts * self.records_a_part * RECORD_BYTES

    def run(self) -> float:
        """Makes the input, sorts it and checks the output. Returns the seconds of the sorting."""
        for name in ("input", "shuffle", "output"):
            (self.views[0] / name).mkdir()
        forkserver = multiprocessing.get_context("forkserver")
        with ProcessPoolExecutor(len(self.views), forkserver) as nodes:

            def everywhere(step: Callable[[Path, int], Any], shift: int = 0) -> list[Any]:
                views = [self.views[(part + shift) % len(self.views)] for part in range(self.parts)]
                return list(nodes.map(step, views, range(self.parts)))

            expected = sum(everywhere(self.generate)) % 2**64
            began = time.perf_counter()
            everywhere(self.deal)
            everywhere(self.sort)
            seconds = time.perf_counter() - began
            counts, fingerprints = zip(*everywhere(self.check, shift=1), strict=True)
        if sum(counts) != self.parts * self.records_a_part or sum(fingerprints) % 2**64 != expected:
            raise UnsortedError("the output's records are not the input's")
        return seconds

    def range_of(self, records: Any) -> Any:
        return (records["high"] >> np.uint64(32)) * np.uint64(self.parts) >> np.uint64(32)

    def generate(self, view: Path, part: int) -> int:
        data = random.Random(part).randbytes(self.records_a_part * RECORD_BYTES)
        write_synced(view / f"input/{part}", data)
        return _fingerprint(np.frombuffer(data, _RECORD))

    def deal(self, view: Path, part: int) -> None:
        records = _load(view / f"input/{part}")
        ranges = self.range_of(records)
        for each in range(self.parts):
            (view / f"shuffle/{each}-{part}").write_bytes(_taken(records, ranges == each))

    def sort(self, view: Path, part: int) -> None:
        pieces = [view / f"shuffle/{part}-{each}" for each in range(self.parts)]
        records = np.frombuffer(b"".join(piece.read_bytes() for piece in pieces), _RECORD)
        order = np.lexsort((records["low"], records["high"]))
        write_synced(view / f"output/{part}.tmp", _taken(records, order))
        (view / f"output/{part}.tmp").rename(view / f"output/{part}")
        for piece in pieces:
            piece.unlink()

    def check(self, view: Path, part: int) -> tuple[int, int]:
        records = _load(view / f"output/{part}")
        high, low = records["high"], records["low"]
        ascends = (high[:-1] < high[1:]) | ((high[:-1] == high[1:]) & (low[:-1] <= low[1:]))
        if not ascends.all() or (self.range_of(records) != part).any():
            raise UnsortedError(f"output {part} is out of order")
        return len(records), _fingerprint(records)
