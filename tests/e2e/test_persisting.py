"""Promises 2 and 3: what is written is held here, and the bucket converges on it."""

import os
import stat

import pytest

from support import MIB, content, in_background, read_tree, stays, wait_until, write_tree

UPLOADS = ("put", "copy", "create_upload")


def test_files_become_ordinary_objects_unasked(mount, bucket):
    files = {
        "empty": b"",
        "a/b/small": b"small",
        "large": content(40 * MIB + 1),
        "odd +%20&<name>?#\u00e9": b"odd",
    }
    fs = mount()
    write_tree(fs.path, files)
    wait_until(lambda: bucket.keys() == sorted(files), "the uploads")
    assert bucket.files() == files
    wait_until(lambda: fs.status()["cache"]["dirty_bytes"] == 0, "the data to become clean")


def test_close_and_fsync_return_before_the_upload_and_persist_after_it(mount, bucket, proxy):
    fs = mount()
    upload = proxy.on("put", key="a").hold()
    with (fs / "a").open("wb", buffering=0) as file:
        file.write(b"held")
        os.fsync(file.fileno())

    persisting = in_background(fs.persist)
    upload.wait()
    stays(lambda: not persisting.done(), "persist waiting", 0.5)
    pending = fs.status()["pending"]
    assert (pending["operations"], pending["bytes"]) == (1, 4)

    upload.release()
    persisting.result(30)
    assert bucket.get("a") == b"held"


def test_uploads_run_in_parallel(mount, bucket, proxy):
    fs = mount()
    uploads = proxy.on("put", key="shard-*").hold()
    files = {f"shard-{i}": content(1000, i) for i in range(20)}
    write_tree(fs.path, files)
    uploads.wait(4)
    uploads.release()
    fs.persist()
    assert bucket.files() == files


def test_a_file_stays_warm_through_persist_and_rename(mount, proxy):
    fs = mount()
    data = content(6 * MIB)
    (fs / "a").write_bytes(data)
    fs.persist()
    (fs / "a").rename(fs / "b")
    fs.persist()
    fs.run("refresh", fs)
    fs.remount()
    assert (fs / "b").read_bytes() == data
    assert proxy.bytes_downloaded("[ab]") == 0
    assert proxy.bytes_uploaded("[ab]") == len(data)


def test_a_new_pcache_sees_the_same_tree(mount, bucket):
    fs = mount()
    write_tree(fs.path, {"d/script": b"#!/bin/sh\n", "d/plain": b"plain"})
    (fs / "d/empty").mkdir(0o700)
    (fs / "d/link").symlink_to("script")
    os.mkfifo(fs / "d/pipe")
    (fs / "d/script").chmod(0o751)
    os.utime(fs / "d/script", ns=(1, 1_234_567_890_123_456_789))
    os.setxattr(fs / "d/script", "user.note", b"\0\xff")

    fs.remount(fresh_state=True)
    assert os.listdir(fs) == ["d"]
    assert sorted(os.listdir(fs / "d")) == ["empty", "link", "pipe", "plain", "script"]
    assert (fs / "d/empty").stat().st_mode == stat.S_IFDIR | 0o700
    assert os.readlink(fs / "d/link") == "script"
    assert (fs / "d/pipe").is_fifo()
    script = (fs / "d/script").stat()
    assert (script.st_mode & 0o7777, script.st_mtime_ns) == (0o751, 1_234_567_890_123_456_789)
    assert os.getxattr(fs / "d/script", "user.note") == b"\0\xff"
    assert bucket.files() == {"d/script": b"#!/bin/sh\n", "d/plain": b"plain"}


def test_removing_a_tree_leaves_nothing_of_it_in_the_bucket(mount, bucket):
    bucket.put_many({"d/cold": b"1", "d/marked/": b"", "keep": b"2"})
    fs = mount()
    (fs / "d/link").symlink_to("cold")
    (fs / "d/empty").mkdir()
    fs.persist()
    for name in ["d/link", "d/cold"]:
        (fs / name).unlink()
    for name in ["d/empty", "d/marked", "d"]:
        (fs / name).rmdir()

    fs.remount(fresh_state=True)
    assert bucket.all_keys("d") == []
    assert os.listdir(fs) == ["keep"]
    (fs / "d").mkdir()
    assert os.listdir(fs / "d") == []


def test_a_directory_outlives_its_last_file(mount, bucket):
    bucket.put("d/only", b"x")
    fs = mount()
    (fs / "d/only").unlink()
    fs.remount(fresh_state=True)
    assert os.listdir(fs / "d") == []


def test_a_mount_of_a_prefix_stays_under_it(mount, bucket):
    bucket.put_many({"team/a/x": b"x", "team/ab": b"neighbour"})
    fs = mount(source=f"{bucket.url}/team/a")
    assert os.listdir(fs) == ["x"]
    (fs / "y").write_bytes(b"y")
    (fs / "link").symlink_to("y")
    fs.persist()
    assert bucket.keys() == ["team/a/x", "team/a/y", "team/ab"]
    assert [key for key in bucket.all_keys() if not key.startswith("team/a/")] == ["team/ab"]


def test_a_cache_only_path_is_held_and_never_uploaded(mount, bucket):
    fs = mount()
    (fs / "job/tmp").mkdir(parents=True)
    fs.run("policy", "set", fs / "job/tmp", "--cache-only")
    files = {"job/tmp/spill": content(MIB), "job/tmp/result": b"result", "job/_SUCCESS": b""}
    write_tree(fs.path, files)
    fs.persist()
    assert bucket.keys() == ["job/_SUCCESS"]

    fs.run("evict", fs, check=False)
    fs.run("refresh", fs)
    fs.remount()
    assert read_tree(fs.path) == files

    (fs / "job/tmp/result").rename(fs / "job/result")
    fs.persist()
    assert bucket.files() == {"job/_SUCCESS": b"", "job/result": b"result"}


@pytest.mark.parametrize("call", ["fsync", "close"])
def test_write_through_waits_for_the_bucket(mount, bucket, proxy, call):
    fs = mount("--write-through", "--upload-delay", "1h")
    upload = proxy.on(*UPLOADS, key="a").hold()
    with (fs / "a").open("wb", buffering=0) as file:
        file.write(b"through")
        waiting = in_background(file.close if call == "close" else lambda: os.fsync(file.fileno()))
        try:
            upload.wait()
            stays(lambda: not waiting.done(), f"{call} waiting", 0.5)
        finally:
            upload.release()
        waiting.result(30)
        assert bucket.get("a") == b"through"


def test_write_through_reports_a_refused_upload_and_keeps_the_data(mount, bucket, proxy):
    fs = mount("--write-through")
    refusal = proxy.on(*UPLOADS, key="a").fail(403, "AccessDenied")
    with pytest.raises(OSError, match=r"Input/output error|Permission denied"):
        (fs / "a").write_bytes(b"refused at first")
    assert refusal.hits > 0
    refusal.release()
    fs.persist()
    assert bucket.get("a") == b"refused at first"


def test_one_failing_upload_is_named_and_holds_up_no_other(mount, bucket, proxy):
    fs = mount()
    refusal = proxy.on(*UPLOADS, key="refused").fail(403, "AccessDenied")
    write_tree(fs.path, {"refused": b"1", "fine": b"2"})
    wait_until(lambda: fs.status()["pending"]["failing"] == 1, "the failure to be reported")
    wait_until(lambda: bucket.keys() == ["fine"], "the other upload")
    failed = fs.run("persist", fs, "--timeout", "1s", check=False)
    assert failed.returncode == 1
    assert "refused" in failed.stdout + failed.stderr

    refusal.release()
    fs.persist()
    assert bucket.files() == {"refused": b"1", "fine": b"2"}
