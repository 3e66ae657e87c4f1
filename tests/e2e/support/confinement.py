"""What containers do to a process: limit its memory, and forbid it io_uring."""

import contextlib
import ctypes
import errno
import mmap
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .waiting import wait_until

_TOP = Path("/sys/fs/cgroup")
_IO_URING_SETUP = 425  # On every architecture.

# Goes before a command, as in a container with the usual seccomp profile.
WITHOUT_IO_URING = [
    sys.executable,
    "-c",
    f"""
import ctypes, os, struct, sys
steps = [
    (0x20, 0, 0, 0),  # Load the call's number,
    (0x15, 0, 1, {_IO_URING_SETUP}),
    (0x06, 0, 0, 0x50000 | {errno.EPERM}),  # and refuse it,
    (0x06, 0, 0, 0x7FFF0000),  # or allow it.
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
assert ctypes.CDLL(None).prctl(22, ctypes.c_long(2), program) == 0  # PR_SET_SECCOMP
os.execvp(sys.argv[1], sys.argv[1:])
""",
]


def _parent_group() -> tuple[Path, str]:
    """Where a group can be made, and the name of its limit."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers == "memory":
            own = _TOP / "memory" / group.lstrip("/")
            return own if own.is_dir() else _TOP / "memory", "memory.limit_in_bytes"
    return _TOP, "memory.max"  # In version 2, a group that has processes cannot limit its children.


def cgroup_obstacle() -> str | None:
    parent, limit = _parent_group()
    try:
        probe = Path(tempfile.mkdtemp(prefix="pcache-", dir=parent))
    except OSError as error:
        return str(error)
    limits = (probe / limit).exists()
    probe.rmdir()
    return None if limits else f"{parent} has no memory controller"


@contextlib.contextmanager
def memory_limit(size: int) -> Iterator[list[str]]:
    """Gives what to put before commands so that they share `size`, page cache included."""
    parent, limit = _parent_group()
    group = Path(tempfile.mkdtemp(prefix="pcache-", dir=parent))
    try:
        (group / limit).write_text(str(size))
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        wait_until(lambda: not (group / "cgroup.procs").read_text(), "its processes to end")
        group.rmdir()


def drop_from_memory(*paths: Path) -> None:
    for path in paths:
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_in_memory(path: Path) -> int:
    """How much of the file the page cache has."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapping:
        pages = ctypes.create_string_buffer(-(-len(mapping) // mmap.PAGESIZE))
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping)))
        if ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(mapping)), pages):
            raise OSError(f"cannot tell what is in memory of {path}")
    return sum(page & 1 for page in pages.raw) * mmap.PAGESIZE
