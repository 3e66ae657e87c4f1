"""The order in which changes reach the bucket, where the obvious order loses data."""

import os

import pytest

from support import (
    MIB,
    content,
    in_background,
    read_afresh,
    read_tree,
    stays,
    wait_until,
    write_tree,
)

UPLOADS = ("put", "copy", "create_upload")
DELETES = ("delete", "delete_many")


def assert_converged(fs, bucket, files):
    """The mount, the bucket and a new PCache all hold `files`, and nothing was reported."""
    fs.persist()
    assert bucket.files() == files
    fs.run("evict", fs)
    assert {name: read_afresh(fs / name) for name in read_tree(fs.path)} == files
    assert fs.status()["incidents"] == []
    fs.remount(fresh_state=True)
    assert read_tree(fs.path) == files


@pytest.mark.parametrize(
    ("marker", "flags"),
    [
        ("_SUCCESS", []),
        (".metadata", []),
        ("model.index.json", []),
        ("latest_step.txt", []),
        ("step.ready", ["--marker", "*.ready"]),
    ],
)
def test_a_marker_waits_for_the_files_closed_before_it(mount, bucket, proxy, marker, flags):
    fs = mount("--upload-delay", "0s", *flags)
    shard = proxy.on(*UPLOADS, key="ckpt/rank/shard").hold()
    files = {"ckpt/rank/shard": b"weights", f"ckpt/{marker}": b"done", f"other/{marker}": b"free"}
    write_tree(fs.path, files)

    shard.wait()
    wait_until(lambda: bucket.get(f"other/{marker}"), "the marker that has nothing to wait for")
    stays(lambda: bucket.keys("ckpt/") == [], "the marker waiting", 0.4)
    shard.release()
    fs.persist()
    assert bucket.files() == files


@pytest.mark.parametrize("persisted_first", [False, True], ids=["dirty", "persisted"])
def test_a_marker_goes_last_when_its_directory_is_renamed(mount, bucket, proxy, persisted_first):
    fs = mount()
    shard = proxy.on(*UPLOADS, key="final/z/shard").hold()
    write_tree(fs.path, {"tmp/z/shard": b"weights", "tmp/a": b"a", "tmp/_SUCCESS": b""})
    if persisted_first:
        fs.persist()
    (fs / "tmp").rename(fs / "final")

    persisting = in_background(fs.persist)
    shard.wait()
    stays(lambda: bucket.get("final/_SUCCESS") is None, "the marker waiting")
    shard.release()
    persisting.result(30)
    assert bucket.keys() == ["final/_SUCCESS", "final/a", "final/z/shard"]


def test_the_old_checkpoint_is_deleted_only_once_the_new_one_has_arrived(mount, bucket, proxy):
    bucket.put("step-1/model", b"one")
    fs = mount("--upload-delay", "0s")
    upload = proxy.on(*UPLOADS, key="step-2/model").hold()
    write_tree(fs.path, {"step-2/model": b"two"})
    (fs / "step-1/model").unlink()
    (fs / "step-1").rmdir()

    persisting = in_background(fs.persist)
    upload.wait()
    stays(lambda: bucket.get("step-1/model") == b"one", "the old checkpoint")
    upload.release()
    persisting.result(30)
    assert_converged(fs, bucket, {"step-2/model": b"two"})


def test_reusing_the_name_of_a_cold_renamed_file_keeps_both(mount, bucket, proxy):
    old = content(2 * MIB)
    bucket.put("a", old)
    fs = mount("--upload-delay", "0s")
    move = proxy.on(*UPLOADS, key="b").hold()
    (fs / "a").rename(fs / "b")
    (fs / "a").write_bytes(b"x\n")

    move.wait()
    stays(lambda: old in map(bucket.get, bucket.all_keys()), "the only copy of b")
    move.release()
    assert_converged(fs, bucket, {"a": b"x\n", "b": old})


def test_cold_files_can_trade_names(mount, bucket):
    bucket.put_many({name: content(MIB, name) for name in "abc"})
    fs = mount("--upload-delay", "1h")
    for source, target in ["at", "ba", "cb", "tc"]:
        (fs / source).rename(fs / target)
    files = {"a": content(MIB, "b"), "b": content(MIB, "c"), "c": content(MIB, "a")}
    assert_converged(fs, bucket, files)


@pytest.mark.parametrize("how", ["unlinked", "replaced"])
def test_an_open_cold_file_outlives_its_object(mount, bucket, proxy, how):
    old = content(24 * MIB)
    bucket.put("a", old)
    fs = mount()
    with (fs / "a").open("rb") as handle:
        if how == "unlinked":
            (fs / "a").unlink()
        else:
            (fs / "new").write_bytes(b"new")
            (fs / "new").rename(fs / "a")
        fs.persist()
        assert bucket.files() == ({} if how == "unlinked" else {"a": b"new"})
        assert proxy.bytes_downloaded() < len(old)
        assert handle.read() == old


def test_the_copy_kept_for_an_open_file_goes_once_it_is_closed(mount, bucket):
    old = content(3 * MIB)
    bucket.put("a", old)
    fs = mount()

    def copies():
        listing = bucket.client.list_objects_v2(Bucket=bucket.name).get("Contents", [])
        return [item["Key"] for item in listing if item["Size"] == len(old)]

    with (fs / "a").open("rb"):
        (fs / "a").unlink()
        fs.persist()
        assert [key.partition("/")[0] for key in copies()] == [".pcache"]
    wait_until(lambda: not copies(), "the copy to be collected", timeout=60)


def test_a_renamed_directory_reads_its_old_prefix_and_its_successor_does_not(mount, bucket, proxy):
    bucket.put_many({"d/x": b"old x", "d/y": b"old y", "d/sub/z": b"old z"})
    fs = mount("--upload-delay", "0s")
    moves = proxy.on(*UPLOADS, key="e/*").hold()
    (fs / "d").rename(fs / "e")
    (fs / "d").mkdir()
    assert os.listdir(fs / "d") == []
    assert not (fs / "d/y").exists()
    (fs / "d/x").write_bytes(b"new x")

    moves.wait()
    fs.run("refresh", fs)
    files = {"d/x": b"new x", "e/x": b"old x", "e/y": b"old y", "e/sub/z": b"old z"}
    assert read_tree(fs.path) == files
    moves.release()
    assert_converged(fs, bucket, files)


def test_cold_directories_can_trade_names(mount, bucket):
    bucket.put_many({"a/x": b"ax", "a/s/only-a": b"a", "b/x": b"bx", "b/s/only-b": b"b"})
    fs = mount("--upload-delay", "1h")
    for source, target in ["at", "ba", "tb"]:
        (fs / source).rename(fs / target)
    files = {"b/x": b"ax", "b/s/only-a": b"a", "a/x": b"bx", "a/s/only-b": b"b"}
    assert_converged(fs, bucket, files)


def test_a_file_and_a_directory_can_trade_names(mount, bucket):
    bucket.put_many({"a": b"file", "b/x": b"inside"})
    fs = mount("--upload-delay", "1h")
    for source, target in ["at", "ba", "tb"]:
        (fs / source).rename(fs / target)
    assert_converged(fs, bucket, {"b": b"file", "a/x": b"inside"})


def test_a_listing_older_than_a_change_does_not_undo_it(mount, bucket, proxy):
    bucket.put_many({"d/deleted": b"1", "d/rewritten": b"2"})
    fs = mount()
    assert sorted(os.listdir(fs / "d")) == ["deleted", "rewritten"]
    listing = proxy.on("list", query={"prefix": "d/"}, times=1).hold_reply()
    refreshing = in_background(fs.run, "refresh", fs / "d")
    listing.wait_held()

    files = {"d/rewritten": b"two", "d/created": b"3"}
    (fs / "d/deleted").unlink()
    write_tree(fs.path, files)
    fs.persist()
    assert bucket.files() == files
    listing.release()
    refreshing.result(30)

    assert not (fs / "d/deleted").exists()
    assert read_tree(fs.path) == files
    assert_converged(fs, bucket, files)


def test_a_key_has_one_upload_in_flight(mount, bucket, proxy):
    fs = mount("--upload-delay", "0s")
    first = proxy.on("put", key="a", times=1).hold()
    (fs / "a").write_bytes(b"first")
    first.wait()
    (fs / "a").write_bytes(b"second")
    persisting = in_background(fs.persist)
    stays(lambda: len(proxy.requests("put", key="a")) == 1, "one upload in flight")
    first.release()
    persisting.result(30)
    assert_converged(fs, bucket, {"a": b"second"})


def test_a_file_removed_during_its_upload_does_not_stay_in_the_bucket(mount, bucket, proxy):
    fs = mount("--upload-delay", "0s")
    uploads = proxy.on("put", key="[ab]").hold()
    write_tree(fs.path, {"a": b"removed", "b": b"renamed"})
    uploads.wait(2)
    (fs / "a").unlink()
    (fs / "b").rename(fs / "c")
    uploads.release()
    assert_converged(fs, bucket, {"c": b"renamed"})


@pytest.mark.parametrize("existed", [False, True], ids=["new", "overwritten"])
def test_a_dead_daemons_late_upload_cannot_land_on_a_newer_one(mount, bucket, proxy, existed):
    if existed:
        bucket.put("a", b"original")
    fs = mount()
    late = proxy.on("put", key="a", times=1).hold()
    (fs / "a").write_bytes(b"older")
    late.wait()
    fs.kill()

    fs.start()
    (fs / "a").write_bytes(b"newer")
    fs.persist()
    late.release()
    stale = proxy.requests("put", key="a")[0]
    assert wait_until(lambda: stale.status, "the late upload to be answered") == 412
    assert_converged(fs, bucket, {"a": b"newer"})


@pytest.mark.parametrize("operation", ["put", "copy", "delete"])
def test_a_lost_reply_is_not_taken_for_a_conflict(mount, bucket, proxy, operation):
    bucket.put("cold", b"cold")
    fs = mount()
    operations = DELETES if operation == "delete" else [operation]
    lost = proxy.on(*operations, times=1, where=lambda r: ".pcache/" not in r.key).drop_reply()
    (fs / "new").write_bytes(b"new")
    (fs / "cold").rename(fs / "moved")
    assert_converged(fs, bucket, {"new": b"new", "moved": b"cold"})
    assert lost.hits == 1


def test_an_upload_that_landed_as_the_daemon_died_is_recognised(mount, bucket, proxy):
    fs = mount()
    landed = proxy.on("put", key="a", times=1).hold_reply()
    (fs / "a").write_bytes(b"first")
    landed.wait_held()
    (fs / "a").write_bytes(b"second")
    fs.kill()
    assert bucket.get("a") == b"first"
    fs.start()
    assert_converged(fs, bucket, {"a": b"second"})


@pytest.mark.parametrize("honoured", [True, False], ids=["honoured", "ignored"])
def test_status_says_whether_the_origin_honours_preconditions(mount, proxy, honoured):
    def drop_preconditions(request):
        request.headers.pop("if-match", None)
        request.headers.pop("if-none-match", None)

    if not honoured:
        proxy.on(method="PUT").rewrite_request(drop_preconditions)
    fs = mount()
    (fs / "a").write_bytes(b"a")
    fs.persist()
    assert fs.status()["origin"]["preconditions"] == ("enforced" if honoured else "emulated")
