"""Cache disks that are many, damaged, full or failing."""

import errno
import os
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
from support.disks import break_disk, flip_a_byte_in_each, frozen_disk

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


def test_a_flipped_byte_is_caught_and_fetched_again(mount, origin, scratch):
    fs = mount("--cache-dir", scratch / "cache", "--verify", "always", source=origin)
    assert read_tree(fs.path) == FILES
    damaged = flip_a_byte_in_each(scratch / "cache")

    assert read_uncached(fs) == FILES
    assert fs.status()["cache"]["corrupt_blocks"] == damaged == 2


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
    break_disk(small_disk)

    assert read_uncached(fs) == FILES
    wait_until(lambda: disks(fs)[small_disk / "cache"]["failure"], "the disk to be set aside")
    write_synced(fs / "written", content(MIB))
    fs.persist()
    assert read_tree(origin) == FILES | {"written": content(MIB)}


def test_reads_go_round_a_disk_that_hangs(small_disk, mount, origin):
    fs = mount("--cache-dir", small_disk / "cache", source=origin)
    with frozen_disk(small_disk):
        assert in_background(read_uncached, fs).result(timeout=100) == FILES
        assert disks(fs)[small_disk / "cache"]["failure"]
    wait_until(lambda: not disks(fs)[small_disk / "cache"]["failure"], "the disk to be taken back")
