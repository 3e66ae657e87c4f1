"""Random operations on a mount and on a local directory must have the same results.

PCACHE_TEST_SEEDS=100-199 runs those seeds in place of the usual one, and PCACHE_TEST_STEPS sets
the length of a run. A failure prints the operations. They are the same for the same seed, though
the daemon's uploads may fall differently between them.
"""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import read_tree, write_tree
from support.model import Model, cold_tree, describe_tree

FIRST, _, LAST = os.environ.get("PCACHE_TEST_SEEDS", "1").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)
STEPS = int(os.environ.get("PCACHE_TEST_STEPS", "400"))


@pytest.fixture(autouse=True)
def _usual_umask():
    """The local tree must get the modes that objects are given."""
    before = os.umask(0o022)
    yield
    os.umask(before)


class Trial:
    """A mount of an origin that holds `files`, and a local directory that holds the same."""

    def __init__(self, mount, bucket, scratch, origin, chance, files, *flags):
        self.local = scratch / "local"
        write_tree(self.local, files)
        if origin == "s3":
            source, self._stored = bucket.url, bucket.files
            bucket.put_many(files)
        else:
            source = scratch / "origin"
            self._stored = lambda: read_tree(source)
            write_tree(source, files)
        flags += ("--upload-delay", chance.choice(["0s", "20ms", "1s", "1h"]))
        flags += ("--refresh", chance.choice(["1s", "1h"]))
        print(f"mount {source} {' '.join(flags)}")
        self.fs = mount(*flags, source=source)

    def run(self, steps, chance, share=""):
        with Model(self.fs, self.local, chance, share) as model:
            for _ in range(steps):
                model.step()

    def compare(self):
        """The mount, then the origin, then a new PCache on that origin."""
        assert describe_tree(self.fs.path) == describe_tree(self.local)

        self.fs.persist("--timeout", "30s")
        assert self.fs.status()["incidents"] == []
        stored = {k: v for k, v in self._stored().items() if not k.startswith(".pcache/")}
        assert stored == read_tree(self.local)

        self.fs.remount(fresh_state=True)
        assert describe_tree(self.fs.path, links=False) == describe_tree(self.local, links=False)


@pytest.mark.parametrize("flags", [[], ["--no-passthrough"]], ids=["default", "no-passthrough"])
@pytest.mark.parametrize("origin", ["s3", "directory"])
@pytest.mark.parametrize("seed", SEEDS)
def test_one_user_with_restarts(mount, bucket, scratch, seed, origin, flags):
    print(f"seed {seed}")
    chance = random.Random(f"{seed} {origin} {flags}")
    trial = Trial(mount, bucket, scratch, origin, chance, cold_tree(chance), *flags)
    trial.run(STEPS, chance)
    trial.compare()


@pytest.mark.parametrize("origin", ["s3", "directory"])
@pytest.mark.parametrize("seed", SEEDS)
def test_several_users_at_once(mount, bucket, scratch, seed, origin):
    print(f"seed {seed}")
    chance = random.Random(f"{seed} {origin}")
    users = ["u", "v", "w"]
    files = {f"{user}/{path}": data for user in users for path, data in cold_tree(chance).items()}
    trial = Trial(mount, bucket, scratch, origin, chance, files)
    with ThreadPoolExecutor(len(users)) as pool:
        runs = [
            pool.submit(trial.run, STEPS // 2, random.Random(chance.random()), user)
            for user in users
        ]
    for run in runs:
        run.result()
    trial.compare()
