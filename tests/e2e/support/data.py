"""Seeded file contents, and whole trees as dictionaries."""

import hashlib
import os
import random
from collections.abc import Mapping
from pathlib import Path

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB
STRIPE = 8 * MIB  # The unit of placement in a cluster.


def content(size: int, seed: int | str = 0) -> bytes:
    """Random bytes, the same for the same seed."""
    return random.Random(seed).randbytes(size)


def digest(data: bytes) -> str:
    """Length and hash. Compare these for large contents: pytest takes minutes to diff them."""
    return f"{len(data)} bytes, sha256 {hashlib.sha256(data).hexdigest()[:16]}"


def write_synced(path: Path, data: bytes) -> None:
    """Writes a file, fsyncs it and closes it."""
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def read_afresh(path: Path) -> bytes:
    """Reads a file after dropping what the kernel has cached of it."""
    with path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return file.readall()


def write_tree(root: Path, files: Mapping[str, bytes]) -> None:
    """Writes files by relative path, making the directories they need."""
    for name, data in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def read_tree(root: Path) -> dict[str, bytes]:
    """Every regular file under `root` by relative path. Unlike os.walk, it hides no error."""
    files = {}
    with os.scandir(root) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                below = read_tree(Path(entry.path))
                files.update({f"{entry.name}/{name}": data for name, data in below.items()})
            elif entry.is_file(follow_symlinks=False):
                files[entry.name] = Path(entry.path).read_bytes()
    return files
