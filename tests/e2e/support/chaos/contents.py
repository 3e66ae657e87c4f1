"""Bytes that say which file, write and offset they belong to."""

import random
import struct
import zlib
from typing import NamedTuple

BLOCK_BYTES = 4096

_HEADER = struct.Struct("<IQQ")
_NOISE = random.Random(0).randbytes(65521 + BLOCK_BYTES)

SMALLEST_BYTES = _HEADER.size


class Run(NamedTuple):
    """Consecutive bytes of one write. `write` is None for bytes that nobody wrote to the file."""

    write: int | None
    offset: int
    size: int


def encode(name: str, write: int, offset: int, size: int) -> bytes:
    """`offset` is a whole number of blocks, and a last, short block has SMALLEST_BYTES."""
    file = zlib.crc32(name.encode())
    blocks = (_block(file, write, at) for at in range(offset, offset + size, BLOCK_BYTES))
    return b"".join(blocks)[:size]


def decode(name: str, data: bytes) -> list[Run]:
    """Checks every byte."""
    file = zlib.crc32(name.encode())
    runs: list[Run] = []
    for position in range(0, len(data), BLOCK_BYTES):
        block = data[position : position + BLOCK_BYTES]
        _, write, offset = _HEADER.unpack_from(block.ljust(SMALLEST_BYTES))
        if not _block(file, write, offset).startswith(block):
            write, offset = None, position
        if runs and runs[-1].write == write and runs[-1].offset + runs[-1].size == offset:
            runs[-1] = Run(write, runs[-1].offset, runs[-1].size + len(block))
        else:
            runs.append(Run(write, offset, len(block)))
    return runs


def _block(file: int, write: int, offset: int) -> bytes:
    header = _HEADER.pack(file, write, offset)
    start = zlib.crc32(header) % (len(_NOISE) - BLOCK_BYTES)
    return header + _NOISE[start : start + BLOCK_BYTES - SMALLEST_BYTES]
