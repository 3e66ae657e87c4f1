"""Datasets outlive the PCache that made them, and several PCaches can share their origin."""

import shutil

import pytest

from support import MIB, Bucket, content, read_tree, write_tree
from support.datasets import SHELVES, fold, samples, under
from support.shelves import dataset_names, files_of, history, refusal, shelf

ONE = samples(6, seed="one")
TWO = under("more", samples(6, seed="two"))
THREE = under("most", samples(6, seed="three"))


def test_a_new_pcache_recovers_every_dataset_with_its_history_and_writes_nothing(
    mount, bucket, proxy
):
    bucket.put_many(under("source", ONE))
    fs = mount()
    assert "has no dataset" in refusal(fs, "import", "--recover", fs)
    fold(fs, "set", fs / "source", "-m", "First", "--author", "ada")
    write_tree(fs / "source", TWO)
    fold(fs, "set", fs / "source", "-m", "Second")
    fold(fs, "other", fs / "source/more")
    fs.run("dataset", "tag", "set@v1", "small")
    log = fs.json("dataset", "log", "set")

    fs.remount("--read-only", fresh_state=True)
    proxy.forget()
    assert dataset_names(fs) == []
    assert fs.json("dataset", "import", "--recover", "other", fs)["versions"] == ["other@v1"]
    assert fs.json("dataset", "import", "--recover", fs)["versions"] == ["set@v1", "set@v2"]
    assert fs.run("dataset", "import", "--recover", fs).stdout == "Recovered nothing new\n"
    assert "no dataset named absent" in refusal(fs, "import", "--recover", "absent", fs)

    assert fs.json("dataset", "log", "set") == log
    assert (files_of(fs, "set@small"), files_of(fs, "set@v2")) == (ONE, ONE | TWO)
    for command in (("rm", "set@v1"), ("tag", "set", "x")):
        assert "read-only" in refusal(fs, *command)
    assert {request.method for request in proxy.requests()} <= {"GET", "HEAD"}


@pytest.mark.parametrize("place", ["bucket", "directory"])
def test_packs_elsewhere_are_read_recovered_and_removed(mount, bucket, s3_server, scratch, place):
    files = ONE | {"large": content(9 * MIB)}
    bucket.put_many(under("source", files))
    other = Bucket(s3_server)
    (scratch / "packs").mkdir()
    url = f"{other.url}/deep/down" if place == "bucket" else f"file://{scratch}/packs"
    fs = mount()
    fold(fs, "set", fs / "source", "--packs", url)
    assert bucket.all_keys(".pcache/") == []
    write_tree(fs / "source", TWO)
    assert url in refusal(fs, "create", "set", fs / "source", "--packs", f"{other.url}/beside")
    fold(fs, "set", fs / "source")
    fs.run("dataset", "tag", "set", "both")

    fs.remount(fresh_state=True)
    assert "--packs" in refusal(fs, "import", "--recover", fs)
    fs.run("dataset", "import", "--recover", fs, "--packs", url)
    assert files_of(fs, "set@both") == files | TWO

    # Into another link only by name, since links may share the place.
    stranger = mount(source=Bucket(s3_server).url)
    assert bucket.url in refusal(stranger, "import", "--recover", stranger, "--packs", url)
    stranger.run("dataset", "import", "--recover", "set", stranger, "--packs", url)
    stranger.run("dataset", "verify", "--all", "set")

    fs.run("dataset", "rm", "set", "--all")
    assert (other.all_keys(), read_tree(scratch / "packs")) == ([], {})
    assert bucket.all_keys(SHELVES) == []


def test_a_copy_of_the_origin_is_recovered_though_its_objects_have_other_versions(mount, scratch):
    write_tree(scratch / "origin/source", ONE)
    fs = mount(source=scratch / "origin")
    fold(fs, "set", fs / "source")
    shutil.copytree(scratch / "origin", scratch / "copy")

    copy = mount(source=scratch / "copy")
    copy.run("dataset", "import", "--recover", copy)
    write_tree(copy / "source", TWO)
    fold(copy, "set", copy / "source")
    copy.run("dataset", "verify", "--all", "set")
    copy.run("dataset", "rm", "set@v1")
    assert files_of(copy, "set@v2") == ONE | TWO


def test_a_damaged_or_misplaced_record_is_named_and_the_rest_is_recovered(mount, bucket):
    bucket.put_many(under("source", ONE))
    fs = mount()
    for number in range(4):
        (fs / f"source/{number}").write_bytes(b"x")
        fold(fs, "set", fs / "source")
    key = f"{SHELVES}set/versions/v{{}}".format
    record = bucket.get(key(1))
    bucket.put(key(1), record[:-1] + bytes([record[-1] ^ 1]))
    bucket.put(key(2), b"PCSHELF\x02" + bucket.get(key(2))[8:])
    bucket.put(key(3), bucket.get(key(4)))
    bucket.put(f"{SHELVES}thief/versions/v4", bucket.get(key(4)))

    fs.remount(fresh_state=True)
    said = refusal(fs, "import", "--recover", fs)
    for words in ("v1: it is damaged", "v2: it was written by a later", "of set@v3", "of thief@v4"):
        assert words in said
    assert (dataset_names(fs), history(fs, "set")) == (["set"], {4: []})


@pytest.fixture
def pair(mount, bucket, proxy):
    """Two PCaches on one bucket. The first has set@v1, of ONE."""
    bucket.put_many(under("source", ONE) | under("apart", THREE))
    first, second = mount(), mount()
    fold(first, "set", first / "source")
    return first, second


def test_a_name_that_the_bucket_has_must_be_recovered_before_it_is_used(pair, bucket):
    first, second = pair
    keys = bucket.all_keys()
    assert "--recover" in refusal(second, "create", "set", second / "apart")
    assert "no dataset named set" in refusal(second, "rm", "set", "--all")
    assert bucket.all_keys() == keys
    assert files_of(first, "set@v1") == ONE


def test_two_pcaches_share_one_history_and_keep_each_others_versions(pair, bucket, proxy):
    first, second = pair
    second.run("dataset", "import", "--recover", second)
    bucket.put_many(under("source", TWO))

    # Both try to make v2, and the slower takes the next number.
    slow = proxy.on("put", key="*/versions/v2", times=1).hold()
    job = first.json("dataset", "create", "set", first / "source", "--detach")
    slow.wait_held()
    assert fold(second, "set", second / "apart")["versions"] == ["set@v2"]
    # The draft is built on v1, and has packs that no version names yet.
    second.run("dataset", "rm", "set@v1")
    slow.release()
    assert first.json("job", "wait", job["id"])["versions"] == ["set@v3"]
    assert history(first, "set") == {2: [], 3: []}
    assert files_of(first, "set@v2") == THREE

    second.run("dataset", "rm", "set", "--all")
    assert files_of(first, "set@v3") == ONE | TWO
    first.run("dataset", "import", "--recover", first)
    assert history(first, "set") == {3: []}
    first.run("dataset", "rm", "set@v3")
    assert shelf(bucket, "set") == []


def test_a_stale_pcache_leaves_a_new_dataset_of_the_same_name_alone(pair):
    stale, second = pair
    second.run("dataset", "import", "--recover", second)
    second.run("dataset", "rm", "set", "--all")
    fold(second, "set", second / "apart")

    assert "removed from the origin" in refusal(stale, "create", "set", stale / "source")
    assert "removed from the origin" in refusal(stale, "tag", "set", "mine")
    assert "another dataset" in refusal(stale, "import", "--recover", stale)
    assert stale.json("dataset", "rm", "set", "--all", "--dry-run")["stored_bytes"] == 0
    stale.run("dataset", "rm", "set", "--all")
    second.run("dataset", "verify", "set")
    stale.run("dataset", "import", "--recover", stale)
    assert files_of(stale, "set@v1") == THREE
