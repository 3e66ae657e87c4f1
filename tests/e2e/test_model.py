"""Random operations on a mount and on a local directory must have the same results.

PCACHE_TEST_SEEDS=100-199 runs those seeds in place of the usual few, and PCACHE_TEST_STEPS sets
the length of a run. A failure prints the operations. They are the same for the same seed, though
the daemon's uploads may fall differently between them.
"""

import os
import random

import pytest

from support import read_tree, write_tree
from support.model import Model, cold_tree, describe_tree

FIRST, _, LAST = os.environ.get("PCACHE_TEST_SEEDS", "1-2").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)
STEPS = int(os.environ.get("PCACHE_TEST_STEPS", "400"))


@pytest.mark.parametrize("passthrough", ["passthrough", "no-passthrough"])
@pytest.mark.parametrize("origin", ["s3", "directory"])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_mount_behaves_like_a_local_directory(
    mount, bucket, scratch, seed, origin, passthrough
):
    chance = random.Random(f"{seed} {origin} {passthrough}")
    files = cold_tree(chance)
    local, directory = scratch / "local", scratch / "origin"
    write_tree(local, files)
    if origin == "s3":
        bucket.put_many(files)
    else:
        write_tree(directory, files)

    flags = ["--upload-delay", chance.choice(["0s", "20ms", "1s", "1h"])]
    flags += ["--refresh", chance.choice(["1s", "1h"])]
    if passthrough == "no-passthrough":
        flags.append("--no-passthrough")
    print(f"seed {seed}, {origin}: {' '.join(flags)}")
    fs = mount(*flags, source=bucket.url if origin == "s3" else directory)

    with Model(fs, local, chance) as model:
        for _ in range(STEPS):
            model.step()
    assert describe_tree(fs.path) == describe_tree(local)

    fs.persist("--timeout", "30s")
    assert fs.status()["incidents"] == []
    objects = bucket.files() if origin == "s3" else read_tree(directory)
    assert {k: v for k, v in objects.items() if not k.startswith(".pcache/")} == read_tree(local)

    fs.remount(fresh_state=True)
    assert describe_tree(fs.path, links=False) == describe_tree(local, links=False)


@pytest.fixture(autouse=True)
def _usual_umask():
    """The local tree must get the modes that objects are given."""
    before = os.umask(0o022)
    yield
    os.umask(before)
