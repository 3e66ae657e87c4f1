"""`dataset tag`, `dataset verify` and `dataset rm`."""

import os

import pytest

from support import MIB, content, wait_until, write_tree
from support.datasets import fold, members_of, packs_in, samples, under
from support.shelves import dataset_names, files_of, history, refusal, shelf, tar_of

KEPT = under("kept", samples(6))
OLD = {"old.bin": content(200_000, "old")}
NEW = {"new.bin": content(300_000, "new")}


@pytest.fixture
def fs(mount, bucket, proxy):
    """A mount with set@v1, of KEPT and OLD, and set@v2, of KEPT and NEW."""
    bucket.put_many(under("source", KEPT | OLD))
    fs = mount()
    fold(fs, "set", fs / "source", "--pack-size", "16K")
    (fs / "source/old.bin").unlink()
    write_tree(fs / "source", NEW)
    fs.persist()
    fold(fs, "set", fs / "source", "--pack-size", "16K")
    return fs


def stored_bytes(bucket):
    keys = [key for key in shelf(bucket, "set") if "/data/" in key]
    return sum(bucket.head(key)["ContentLength"] for key in keys)


def test_a_tag_is_added_moved_and_removed(fs):
    assert fs.run("dataset", "tag", "set@v1", "good").stdout == "Tagged set@v1 as good\n"
    fs.run("dataset", "tag", "set@good", "good")
    fs.run("dataset", "tag", "set", "fresh")
    assert files_of(fs, "set@good") == KEPT | OLD

    assert "--force" in refusal(fs, "tag", "set@v2", "good")
    assert history(fs, "set") == {1: ["good"], 2: ["fresh"]}
    fs.run("dataset", "tag", "set@v2", "good", "--force")
    fs.run("dataset", "tag", "--delete", "set", "fresh")
    assert history(fs, "set") == {1: [], 2: ["good"]}

    assert "no tag fresh" in refusal(fs, "tag", "--delete", "set", "fresh")
    assert "set@v9" in refusal(fs, "tag", "set@v9", "x")
    assert "no dataset named other" in refusal(fs, "tag", "other", "x")
    for tag in ("latest", "v7", "../up", "a b"):
        assert tag in refusal(fs, "tag", "set", tag, status=2)

    fs.remount(fresh_state=True)
    fs.run("dataset", "import", "--recover", fs)
    assert history(fs, "set") == {1: [], 2: ["good"]}


def test_verify_reads_the_origin_and_names_just_the_damaged_files(mount, scratch):
    files = samples(6) | {"large": content(20 * MIB), "empty": b""}
    write_tree(scratch / "origin/source", files)
    fs = mount(source=scratch / "origin")
    fold(fs, "set", fs / "source")
    assert files_of(fs, "set@v1") == files
    job = fs.json("dataset", "verify", "set")
    assert (job["files"], job["bytes"]) == (len(files), sum(map(len, files.values())))

    def rot(pattern, *offsets):
        """As a disk would: the file's size and time, and so its version, stay."""
        (path,) = (scratch / "origin/.pcache/datasets").rglob(pattern)
        before, data = path.stat(), bytearray(path.read_bytes())
        for offset in offsets:
            data[data.index(offset) if isinstance(offset, bytes) else offset] ^= 1
        with path.open("r+b") as file:
            file.write(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    rot("*.tar", files["class1/00004.jpg"])
    rot("*.file", 5, 20 * MIB - 1)
    job = fs.json("dataset", "verify", "set@v1", check=False)
    assert job["state"] == "failed"
    assert sorted(failure["path"] for failure in job["failures"]) == [
        "/.datasets/set/v1/class1/00004.jpg",
        "/.datasets/set/v1/large",
    ]
    rot("*.manifest", -20)
    assert "manifest" in refusal(fs, "verify", "set")


def test_verify_tells_a_lost_pack_from_an_origin_that_refuses(fs, bucket, proxy):
    assert fs.json("dataset", "verify", "--all", "set")["versions"] == ["set@v1", "set@v2"]
    refusing = proxy.on("get", key="*.tar").fail(403, "AccessDenied")
    assert ".jpg" not in refusal(fs, "verify", "set")
    refusing.release()

    key, pack = next(iter(packs_in(bucket, "set").items()))
    bucket.delete(key)
    bucket.delete(shelf(bucket, "set", "versions/v2")[0])
    job = fs.json("dataset", "verify", "set", check=False)
    lost = {f"/.datasets/set/v2/{name}" for name in members_of(pack)}
    assert {failure["path"] for failure in job["failures"]} == lost | {"/.datasets/set/v2"}


def test_rm_frees_only_what_no_version_needs(fs, bucket):
    fs.run("dataset", "tag", "set@v1", "first")
    keys, before = bucket.all_keys(), stored_bytes(bucket)
    planned = fs.json("dataset", "rm", "set@first", "--dry-run")
    assert "Would remove set@v1" in fs.run("dataset", "rm", "set@v1", "--dry-run").stdout
    assert (bucket.all_keys(), history(fs, "set")) == (keys, {1: ["first"], 2: []})

    done = fs.json("dataset", "rm", "set@first")
    assert done["stored_bytes"] == planned["stored_bytes"] == before - stored_bytes(bucket)
    assert 200_000 < done["stored_bytes"] < 210_000
    assert history(fs, "set") == {2: []}
    assert files_of(fs, "set@v2") == KEPT | NEW
    assert "set@first" in refusal(fs, "verify", "set@first")

    assert "--all" in refusal(fs, "rm", "set", status=2)
    assert "set@v2" in refusal(fs, "rm", "set@v2", "--all", status=2)
    assert "one dataset" in refusal(fs, "rm", "set@v2", "other@v1", status=2)
    assert "set@v1" in refusal(fs, "rm", "set@v2", "set@v1")
    fs.run("dataset", "rm", "set", "--all")
    assert (dataset_names(fs), shelf(bucket, "set")) == ([], [])
    assert bucket.files() == under("source", KEPT | NEW)

    assert fold(fs, "set", fs / "source/kept")["versions"] == ["set@v1"]
    assert files_of(fs, "set@v1") == samples(6)


def test_a_removed_number_is_not_given_out_again(fs):
    fs.run("dataset", "rm", "set@latest")
    assert files_of(fs, "set@latest") == KEPT | OLD
    fs.remount(fresh_state=True)
    fs.run("dataset", "import", "--recover", fs)
    assert fold(fs, "set", fs / "source")["versions"] == ["set@v3"]
    assert fs.json("dataset", "log", "set")[0]["parent"] == 1
    assert files_of(fs, "set@v3") == KEPT | NEW


@pytest.mark.parametrize(
    ("operation", "key"),
    [("put", "*/versions/v1"), ("delete", "*.file"), ("delete", "*/versions/v1")],
)
def test_rm_finishes_after_a_crash(fs, bucket, proxy, operation, key):
    step = proxy.on(operation, key=key).hold_reply()
    job = fs.json("dataset", "rm", "set", "--all", "--detach")
    step.wait_held()
    fs.kill()
    step.release()
    fs.start()
    fs.run("job", "wait", job["id"])
    assert (dataset_names(fs), shelf(bucket, "set")) == ([], [])


def test_a_cancelled_rm_leaves_whole_versions_and_can_be_given_again(fs, bucket, proxy):
    deleting = proxy.on("delete", key="*/data/*").hold()
    job = fs.json("dataset", "rm", "set@v1", "--detach")
    deleting.wait_held()
    fs.run("job", "cancel", job["id"])
    assert fs.json("dataset", "verify", "--all", "set")["versions"] == ["set@v2"]

    job = fs.json("dataset", "rm", "set", "--all", "--detach")
    wait_until(lambda: dataset_names(fs) == [], "the last version to go")
    fs.run("job", "cancel", job["id"])
    deleting.release()
    fs.run("dataset", "rm", "set", "--all")
    assert shelf(bucket, "set") == []


@pytest.mark.parametrize("damaged", ["manifest", "record"])
def test_rm_frees_nothing_while_it_cannot_tell_what_a_version_needs(fs, bucket, damaged):
    manifests = shelf(bucket, "set", ".manifest")
    record = bucket.get(shelf(bucket, "set", "versions/v2")[0])
    (manifest,) = (key for key in manifests if key.encode() in record)
    bucket.put(manifest if damaged == "manifest" else shelf(bucket, "set", "/v2")[0], b"junk")
    keys = bucket.all_keys()

    assert "v2" in refusal(fs, "rm", "set@v1")
    assert bucket.all_keys() == keys
    fs.run("dataset", "rm", "set@v2")
    assert shelf(bucket, "set") == []


def test_rm_never_deletes_an_imported_archive_and_lets_go_of_it(mount, bucket):
    archives = {"a.tar": tar_of(OLD), "b.tar": tar_of(NEW)}
    bucket.put_many(archives)
    fs = mount()
    fs.run("dataset", "import", "web", fs)
    fs.run("dataset", "import", "web", fs / "b.tar")
    fs.run("dataset", "rm", "web@v1")
    assert bucket.files() == archives

    for name in archives:
        (fs / name).unlink()
    fs.persist()
    assert [bucket.get(key) for key in shelf(bucket, "web", ".tar")] == [archives["b.tar"]]
    assert files_of(fs, "web@v2") == NEW
