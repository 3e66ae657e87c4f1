"""Times to live, and warming what a job has begun to read."""

import os
import time

import pytest

from support import KIB, MIB, content, read_afresh, read_tree, stays, wait_until, write_tree
from support.datasets import fold, samples, under
from support.shelves import history

FILES = {f"{number:02}": content(200 * KIB, number) for number in range(20)}
TOTAL = 20 * 200 * KIB
# Too large to be fetched along with their neighbours.
SHARDS = {f"{number}": content(5 * MIB, number) for number in range(6)}


@pytest.fixture(params=["one node", "cluster"])
def start(request, mount, serve):
    def make(*flags):
        if request.param == "one node":
            return mount(*flags)
        cluster = serve(*flags)
        return cluster.mount(cluster.workers[0], "/data")

    return make


def cached(fs, path):
    return fs.json("du", fs / path)[0]["cached_bytes"]


def test_what_is_unused_leaves_the_cache_and_nothing_is_deleted(start, bucket):
    bucket.put_many(under("brief", FILES) | under("other", FILES))
    fs = start()
    fs.run("warm", fs)
    fs.run("pin", fs / "brief/01")
    fs.run("policy", "set", fs / "brief", "--evict-after", "3s")

    def only_the_busy_and_the_pinned_are_left():
        read_afresh(fs / "brief/00")
        return cached(fs, "brief") == 400 * KIB

    wait_until(only_the_busy_and_the_pinned_are_left, poll=0.3)
    assert cached(fs, "brief/00") == cached(fs, "brief/01") == 200 * KIB
    assert cached(fs, "other") == TOTAL
    assert read_tree(fs / "brief") == FILES


def test_only_delete_after_deletes_and_only_what_is_old_under_its_path(start, bucket):
    fs = start("--trash", "1d")
    write_tree(fs.path, dict.fromkeys(["tmp/old", "tmp/keep/old", "tmp2/old", "out/old"], b"old"))
    (fs / "tmp/way").symlink_to("../out")
    fs.run("policy", "set", fs / "tmp/keep", "--delete-after", "30d")
    time.sleep(4)
    plan = fs.run("policy", "set", fs / "tmp", "--delete-after", "3s", "--dry-run").stdout
    assert f"{fs}/tmp/old\n" in plan
    stays(lambda: (fs / "tmp/old").exists())

    fs.run("policy", "set", fs / "tmp", "--delete-after", "3s")

    def old_is_gone():
        (fs / "tmp/busy").write_bytes(b"busy")
        return not (fs / "tmp/old").exists()

    wait_until(old_is_gone, poll=0.3)
    fs.run("policy", "rm", fs / "tmp")
    assert sorted(read_tree(fs.path)) == ["out/old", "tmp/busy", "tmp/keep/old", "tmp2/old"]
    fs.persist()
    assert bucket.get("tmp/old") is None
    fs.run("trash", "restore", fs / "tmp/old")


def test_a_directory_that_is_moved_away_during_a_sweep_loses_no_more(mount, bucket):
    bucket.put_many({f"tmp/run/{number}": b"" for number in range(3000)})
    fs = mount()
    assert len(os.listdir(fs / "tmp/run")) == 3000
    time.sleep(2)
    fs.run("policy", "set", fs / "tmp", "--delete-after", "1s")
    wait_until(lambda: fs.status()["pending"]["operations"], "the sweep to begin", poll=0)
    (fs / "tmp/run").rename(fs / "kept")
    left = os.listdir(fs / "kept")
    stays(lambda: os.listdir(fs / "kept") == left, seconds=2)


def test_a_datasets_untagged_versions_expire_and_its_packs_leave_the_cache(start, bucket):
    bucket.put_many(under("source", FILES))
    fs = start()
    for number in range(3):
        (fs / f"source/new{number}").write_bytes(b"new")
        fs.persist()
        fold(fs, "set", fs / "source")
    fs.run("dataset", "tag", "set@v2", "paper")
    fs.run("warm", fs / ".datasets/set/v2")
    assert cached(fs, ".datasets/set/v2") >= TOTAL
    fs.run("policy", "set", fs / ".datasets/set", "--evict-after", "1s")
    wait_until(lambda: cached(fs, ".datasets/set/v2") == 0, "the packs to leave the cache")
    assert sorted(history(fs, "set")) == [1, 2, 3]
    fs.run("policy", "set", fs / ".datasets/set", "--delete-after", "1s")
    wait_until(lambda: history(fs, "set") == {2: ["paper"]}, "the versions to expire")
    assert read_tree(fs / ".datasets/set/v2") == FILES | {"new0": b"new", "new1": b"new"}


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], "say which policy"),
        (["--evict-after", "soon"], "soon"),
        (["--delete-after", "-1s"], "-1s"),
        (["--evict-after", "1h", "--dry-run"], "--dry-run goes with --delete-after"),
    ],
)
def test_a_bad_policy_is_refused(mount, flags, complaint):
    fs = mount()
    assert complaint in fs.run("policy", "set", fs, *flags, check=False).stderr
    assert fs.json("policy", "ls") == []


def test_a_directory_that_a_job_begins_to_read_is_warmed(start, bucket):
    for directory in ("train", "glanced", "train/below"):
        bucket.put_many(under(directory, SHARDS))
    fs = start("--auto-warm")
    for name in ("glanced/2", "train/4", "train/1"):
        assert (fs / name).read_bytes() == SHARDS[name[-1]]
    wait_until(lambda: cached(fs, "train") >= 30 * MIB, "the directory to be warm")
    assert cached(fs, "train/below") == 0
    assert cached(fs, "glanced") == 5 * MIB


def test_a_dataset_that_a_job_begins_to_read_is_warmed(start, bucket):
    files = samples(120, size=MIB)
    fs = start("--auto-warm")
    write_tree(fs / "source", files)
    fs.persist()
    fold(fs, "set", fs / "source", "--pack-size", "2M")
    version = fs / ".datasets/set/v1"
    fs.run("evict", version)
    for name in sorted(files)[::5]:
        assert (version / name).read_bytes() == files[name]
    total = sum(map(len, files.values()))
    wait_until(lambda: cached(fs, version) >= total, "the dataset to be warm")


def test_without_the_flag_nothing_is_warmed(mount, bucket):
    bucket.put_many(under("train", SHARDS))
    fs = mount()
    for name in "41":
        assert (fs / "train" / name).read_bytes() == SHARDS[name]
    stays(lambda: cached(fs, "train") == 10 * MIB, seconds=3)
