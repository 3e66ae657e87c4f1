"""A cache that is larger than memory."""

import hashlib
import subprocess
import sys

import pytest

from support import KIB, MIB, content
from support.confinement import (
    WITHOUT_IO_URING,
    bytes_in_memory,
    cgroup_obstacle,
    drop_from_memory,
    memory_limit,
)
from support.data import write_tree
from support.python import environment

LIMIT = 160 * MIB
BATCHES = """
import hashlib, random, pcache
dataset = pcache.Dataset("set")
order = random.Random(0).sample(range(len(dataset)), len(dataset))
for first in range(0, len(order), 200):
    batch = order[first : first + 200]
    for index, data in zip(batch, dataset.read_batch(batch)):
        print(dataset.path(index), hashlib.sha256(data).hexdigest())
"""


@pytest.fixture
def confined():
    if obstacle := cgroup_obstacle():
        pytest.skip(f"NOT RUN: a memory limit needs root and a cgroup: {obstacle}")
    with memory_limit(LIMIT) as launcher:
        yield launcher


def cache_files(fs):
    return list(fs.state.glob("**/pcache.data/*.blob"))


def start_confined(fs, launcher):
    drop_from_memory(*cache_files(fs))
    fs.launcher = launcher
    fs.start()


def test_a_stream_leaves_memory_to_the_job(confined, mount, scratch):
    data = content(LIMIT + 12345, 1)
    write_tree(scratch / "origin", {"model": data})
    fs = mount("--memory", "128M", source=scratch / "origin")
    fs.run("warm", fs / "model")
    fs.umount()
    start_confined(fs, confined)
    for _ in range(2):
        assert (fs / "model").read_bytes() == data
    assert sum(map(bytes_in_memory, cache_files(fs))) < 8 * MIB
    cache = fs.status()["cache"]
    assert cache["direct_bytes"] > 1.9 * len(data)
    assert cache["miss_bytes"] == 0

    # With memory to spare, the kernel serves it and keeps it.
    fs.umount()
    start_confined(fs, [])
    assert (fs / "model").read_bytes() == data
    assert fs.status()["cache"]["direct_bytes"] == 0
    assert sum(map(bytes_in_memory, cache_files(fs))) >= len(data)


@pytest.mark.parametrize("ring", [True, False], ids=["io_uring", "forbidden"])
def test_batches_come_from_the_disk_together_and_damage_is_mended(confined, mount, scratch, ring):
    whole = content(LIMIT + 40 * MIB, 2)
    size = 100 * KIB + 1
    files = {f"{at:09}": whole[at : at + size] for at in range(0, len(whole), size)}
    write_tree(scratch / "origin/files", files)
    fs = mount("--memory", "128M", source=scratch / "origin")
    fs.run("dataset", "create", "set", fs / "files")
    fs.run("warm", fs / ".datasets/set/v1")
    fs.umount()
    for path in cache_files(fs):
        with path.open("r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(bytes(4 * KIB))
    start_confined(fs, confined + ([] if ring else WITHOUT_IO_URING))

    said = subprocess.check_output([sys.executable, "-c", BATCHES], env=environment(fs), text=True)
    found = dict(line.split() for line in said.splitlines())
    assert found == {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    cache = fs.status()["cache"]
    assert cache["direct_bytes"] > 30 * MIB
    assert (cache["ring_bytes"] > 30 * MIB) if ring else (cache["ring_bytes"] == 0)
    assert ("threads will read the disks instead" in fs.log()) != ring
    assert cache["corrupt_blocks"] > 0
