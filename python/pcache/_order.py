"""The order of an epoch. Saved positions depend on it, so a change needs a new VERSION.

The packs are shuffled and laid end to end, and each rank takes an equal stretch. It cuts that into
windows of a few packs, and shuffles the samples of each. No step needs the windows before it.
"""

import hashlib
import itertools
import zlib
from array import array
from collections.abc import Iterator
from typing import NamedTuple

from pcache import Dataset, _native

VERSION = 1


class Piece(NamedTuple):
    """All of a pack's samples or, at the end of a stretch, some of them."""

    pack: int
    start: int
    stop: int


class Packs:
    """Samples, grouped by the pack that holds them. It takes four bytes a sample.

    `files` gives each sample's index in the dataset; None means every file in turn.
    """

    def __init__(self, dataset: Dataset, files: "array[int] | None") -> None:
        self.dataset = dataset
        self._grouped, starts = dataset._handle.group_by_pack(files)
        self._starts = array("I", starts)
        # The same files may be packed in other ways, and are then shuffled in other ways.
        self.checksum = zlib.crc32(self._grouped, zlib.crc32(starts))

    def __len__(self) -> int:
        return self._starts[-1]

    def windows(self, key: str, start: int, stop: int, most_packs: int) -> list[list[Piece]]:
        """Cuts a stretch of the order that `key` names. Past its end, that order begins again."""
        pieces = list(self._stretch(key, start, stop))
        # Of even size, since a small last window would be poorly mixed.
        count = -(-len(pieces) // most_packs)
        return [
            pieces[len(pieces) * i // count : len(pieces) * (i + 1) // count] for i in range(count)
        ]

    def samples(self, key: str, window: list[Piece]) -> "array[int]":
        mixed = array("I")
        for pack, start, stop in window:
            samples = array("I")
            first, end = (mixed.itemsize * at for at in self._starts[pack : pack + 2])
            samples.frombytes(self._grouped[first:end])
            if stop - start < len(samples):
                # Or the first files of a pack would always go to the earlier rank.
                _shuffle(samples, f"{key}/pack {pack}")
            mixed += samples[start:stop]
        _shuffle(mixed, f"{key}/window {window[0].pack} {window[0].start}")
        return mixed

    def prefetch(self, window: list[Piece]) -> None:
        no_pack = len(self._starts) - 2  # The group of empty files.
        self.dataset._handle.prefetch(array("I", (p.pack for p in window if p.pack != no_pack)))

    def _stretch(self, key: str, start: int, stop: int) -> Iterator[Piece]:
        sizes = [end - first for first, end in itertools.pairwise(self._starts)]
        packs = array("I", (pack for pack, size in enumerate(sizes) if size))
        _shuffle(packs, key)
        at = 0
        for pack in itertools.cycle(packs):
            if at >= stop:
                return
            piece = Piece(pack, max(start - at, 0), min(stop - at, sizes[pack]))
            if piece.start < piece.stop:
                yield piece
            at += sizes[pack]


def _shuffle(numbers: "array[int]", key: str) -> None:
    _native.shuffle(numbers, int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], "little"))
