"""Ways in which a cache's disk goes wrong, and what a process does with it."""

import contextlib
import fcntl
import os
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

_EXT4_IOC_SHUTDOWN = 0x8004587D


def flip_a_byte_in_each(cache: Path) -> int:
    """Damages every data file of a cache directory, and returns how many there are."""
    paths = list((cache / "pcache.data").iterdir())
    for path in paths:
        with path.open("r+b") as file:
            byte = os.pread(file.fileno(), 1, 1000)[0]
            os.pwrite(file.fileno(), bytes([byte ^ 1]), 1000)
    return len(paths)


def bytes_written_by(pid: int) -> int:
    """By `write` and its kin, to anything."""
    return int(Path(f"/proc/{pid}/io").read_text().split("wchar:")[1].split()[0])


def break_disk(disk: Path) -> None:
    """From here on that ext4 file system answers everything with EIO."""
    assert disk.is_mount()
    descriptor = os.open(disk, os.O_RDONLY)
    fcntl.ioctl(descriptor, _EXT4_IOC_SHUTDOWN, struct.pack("I", 2))
    os.close(descriptor)


@contextlib.contextmanager
def frozen_disk(disk: Path) -> Iterator[None]:
    """Every write to that file system hangs meanwhile."""
    assert disk.is_mount()
    # A process of its own thaws it, even if this one hangs or dies.
    script = 'fsfreeze --freeze "$0" && echo frozen && read -rt 150; fsfreeze --unfreeze "$0"'
    with subprocess.Popen(
        ["bash", "-c", script, disk], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as freezer:
        assert freezer.stdout.readline() == b"frozen\n"
        yield
