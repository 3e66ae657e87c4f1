"""Cache disks that are many, damaged, full or failing."""

import errno
import fcntl
import os
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import (
    KIB,
    MIB,
    content,
    in_background,
    read_tree,
    stays,
    wait_until,
    write_synced,
    write_tree,
)

EXT4_IOC_SHUTDOWN = 0x8004587D
FILES = {f"small-{n}": content(30 * KIB, n) for n in range(40)} | {"large": content(5 * MIB)}


def disks(fs):
    return {Path(disk["path"]): disk for disk in fs.status()["cache"]["disks"]}


def read_uncached(fs):
    """Reads every file, past whatever the kernel has kept of it."""
    for name in FILES:
        with (fs / name).open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return {name: (fs / name).read_bytes() for name in FILES}


@pytest.fixture
def origin(scratch):
    write_tree(scratch / "origin", FILES)
    return scratch / "origin"


@pytest.fixture
def small_disk(scratch):
    """An ext4 file system of 64 MiB, on a loop device."""
    image, directory = scratch / "disk.img", scratch / "disk"
    directory.mkdir()
    if os.geteuid() != 0 or not Path("/dev/loop-control").exists():
        pytest.skip("NOT RUN: a disk of its own needs root and loop devices")
    subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", image, "64M"], check=True)
    subprocess.run(["mount", "-o", "loop", image, directory], check=True)
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def test_a_flipped_byte_is_caught_and_fetched_again(mount, origin, scratch):
    fs = mount("--cache-dir", scratch / "cache", "--verify", "always", source=origin)
    assert read_tree(fs.path) == FILES
    damaged = list((scratch / "cache/pcache.data").iterdir())
    for path in damaged:
        with path.open("r+b") as file:
            byte = os.pread(file.fileno(), 1, 1000)[0]
            os.pwrite(file.fileno(), bytes([byte ^ 1]), 1000)

    assert read_uncached(fs) == FILES
    assert fs.status()["cache"]["corrupt_blocks"] == len(damaged) == 2


def test_files_spread_over_the_disks_and_hot_ones_reach_memory(mount, origin, scratch):
    first, second = scratch / "first", scratch / "second"
    with tempfile.TemporaryDirectory(prefix="pcache-", dir="/dev/shm") as name:
        memory = Path(name)
        flags = [flag for path in (first, second, memory) for flag in ("--cache-dir", path)]
        fs = mount(*flags, source=origin)
        write_synced(fs / "written", content(2 * MIB))
        assert read_uncached(fs) == FILES
        assert disks(fs)[first]["used_bytes"] > 0 < disks(fs)[second]["used_bytes"]
        assert disks(fs)[memory]["used_bytes"] == 0

        def hot_files_are_in_memory():
            assert read_uncached(fs) == FILES
            return disks(fs)[memory]["used_bytes"] >= sum(map(len, FILES.values()))

        wait_until(hot_files_are_in_memory, "the memory tier to fill")
        fs.kill()
    fs.flags = flags[:4]
    fs.start()
    assert read_tree(fs.path) == FILES | {"written": content(2 * MIB)}
    assert fs.status()["cache"]["fetched_bytes"] == 0


def test_a_disk_that_someone_else_fills_passes_reads_through(small_disk, mount, origin):
    fs = mount("--cache-dir", small_disk / "cache", source=origin)
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        write_synced(small_disk / "filler", bytes(64 * MIB))

    assert read_uncached(fs) == FILES
    data = content(8 * MIB)
    writer = in_background(write_synced, fs / "written", data)
    stays(lambda: not writer.done(), "the writer waiting for room")
    (small_disk / "filler").unlink()
    writer.result(timeout=30)
    fs.persist()
    assert (origin / "written").read_bytes() == data
    assert not disks(fs)[small_disk / "cache"]["failure"]


def test_a_failing_disk_is_set_aside_and_the_mount_goes_on(small_disk, mount, origin, scratch):
    fs = mount("--cache-dir", small_disk / "cache", source=origin)
    assert read_uncached(fs) == FILES
    fs.remount("--cache-dir", scratch / "sound")
    # From here on that file system answers everything with EIO.
    assert small_disk.is_mount()
    descriptor = os.open(small_disk, os.O_RDONLY)
    fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", 2))
    os.close(descriptor)

    assert read_uncached(fs) == FILES
    wait_until(lambda: disks(fs)[small_disk / "cache"]["failure"], "the disk to be set aside")
    write_synced(fs / "written", content(MIB))
    fs.persist()
    assert read_tree(origin) == FILES | {"written": content(MIB)}
