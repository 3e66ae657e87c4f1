"""A bucket that is slow, down or hung, and daemons stopped meanwhile."""

import contextlib
import os
import signal
import subprocess

import pytest

from support import (
    MIB,
    content,
    in_background,
    read_tree,
    stays,
    wait_until,
    write_synced,
    write_tree,
)

UPLOADS = ("put", "upload_part")


def test_with_the_origin_down_work_goes_on_and_heals_without_a_remount(mount, bucket, proxy):
    cached = {"data/small": b"small", "data/large": content(6 * MIB), "data/old": b"old"}
    bucket.put_many(cached | {"cold/x": content(6 * MIB, "cold")})
    fs = mount("--refresh", "1s")
    os.listdir(fs)
    fs.run("warm", fs / "data")
    proxy.down()

    written = {"data/new": content(3 * MIB, "new"), "ckpt/step-1/model": b"model"}
    write_tree(fs.path, written)
    write_synced(fs / "data/small", b"rewritten")
    (fs / "data/old").rename(fs / "data/renamed")
    wait_until(lambda: not fs.status()["origin"]["reachable"], "the outage to be noticed")
    assert fs.status()["origin"]["last_error"]
    # By now the listings are past their refresh interval, and must serve nonetheless.
    assert fs.run("persist", fs, "--timeout", "1s", check=False).returncode == 1
    expected = cached | written | {"data/small": b"rewritten", "data/renamed": b"old"}
    del expected["data/old"]
    assert {name: (fs / name).read_bytes() for name in expected} == expected
    assert sorted(os.listdir(fs / "data")) == ["large", "new", "renamed", "small"]

    proxy.up()
    expected["cold/x"] = content(6 * MIB, "cold")
    wait_until(lambda: fs.status()["pending"]["operations"] == 0, "the uploads", timeout=60)
    assert bucket.files() == read_tree(fs.path) == expected
    assert fs.status()["origin"]["reachable"]


def test_during_an_outage_cold_bytes_wait_and_cold_names_are_never_missing(mount, bucket, proxy):
    files = {"big": content(6 * MIB), "a/b/c/d/x": b"x"}
    bucket.put_many(files)
    fs = mount()
    assert (fs / "big").exists()
    proxy.down()
    reading = in_background((fs / "big").read_bytes)
    with pytest.raises(OSError, match="Input/output error"):
        (fs / "a/b/c/d/x").stat()
    stays(lambda: not reading.done(), "the read waiting", 0.5)

    proxy.up()
    assert reading.result(60) == files["big"]
    assert read_tree(fs.path) == files


def test_a_known_origin_can_be_mounted_while_it_is_down(mount, bucket, proxy):
    bucket.put("cached", b"cached")
    fs = mount("--upload-delay", "1h")
    assert read_tree(fs.path) == {"cached": b"cached"}
    write_synced(fs / "dirty", b"dirty")
    fs.kill()
    proxy.down()

    fs.start()
    assert read_tree(fs.path) == {"cached": b"cached", "dirty": b"dirty"}
    proxy.up()
    fs.persist()
    assert bucket.get("dirty") == b"dirty"


def test_umount_waits_for_a_slow_bucket(mount, bucket, proxy):
    data = content(20 * MIB)
    fs = mount("--upload-delay", "1h")
    slow = proxy.on(*UPLOADS, key="model").delay(1)
    (fs / "model").write_bytes(data)
    fs.umount()
    assert slow.hits > 0
    assert bucket.get("model") == data


@pytest.mark.parametrize("stop", ["umount", "SIGTERM", "SIGKILL"])
def test_an_interrupted_upload_resumes_at_the_next_start(mount, bucket, proxy, stop):
    files = {"ckpt/model": content(72 * MIB), "ckpt/_SUCCESS": b""}
    fs = mount()
    stuck = proxy.on(*UPLOADS, key="ckpt/model", skip=1).hold()
    write_tree(fs.path, files)
    stuck.wait()

    if stop == "umount":
        timed_out = fs.umount("--timeout", "1s", check=False)
        assert timed_out.returncode == 1
        assert "ckpt/model" in timed_out.stdout + timed_out.stderr
    elif stop == "SIGTERM":
        fs.terminate()
    else:
        fs.kill()
    assert bucket.keys() == []
    if stop == "SIGKILL":
        assert bucket.unfinished_uploads() == ["ckpt/model"]

    stuck.release()
    fs.start()
    wait_until(lambda: bucket.keys() == sorted(files), "the upload to resume", timeout=60)
    assert bucket.files() == files
    wait_until(lambda: not bucket.unfinished_uploads(), "the abandoned upload to be aborted")


def test_sigterm_with_a_hung_bucket_and_open_dirty_files_loses_nothing(mount, bucket, proxy):
    bucket.put("cold", content(6 * MIB))
    fs = mount(foreground=True)
    assert os.listdir(fs) == ["cold"]
    files = {"closed": b"closed", "open-small": b"never synced", "open-large": content(5 * MIB)}
    (fs / "closed").write_bytes(files["closed"])
    proxy.hang()
    reader = subprocess.Popen(["cat", fs / "cold"], stdout=subprocess.DEVNULL)
    wait_until(lambda: proxy.requests("get", key="cold"), "the reader to block")
    descriptors = []
    for name in ["open-small", "open-large"]:
        descriptors.append(os.open(fs / name, os.O_CREAT | os.O_WRONLY))
        assert os.write(descriptors[-1], files[name]) == len(files[name])

    try:
        assert fs.terminate() is not None
    finally:
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                os.close(descriptor)
    assert reader.wait(10) != 0
    assert not fs.mounted

    proxy.up()
    fs.start()
    fs.persist()
    assert {name: bucket.get(name) for name in files} == files


@pytest.mark.parametrize(
    ("flags", "command", "operation"),
    [
        ([], ["cat", "cold"], "get"),
        ([], ["ls", "a/b/c/d"], "list"),
        (["--write-through"], ["dd", "if=/dev/zero", "of=new", "count=1", "conv=fsync"], "put"),
    ],
    ids=["read", "list", "fsync"],
)
def test_a_caller_blocked_on_a_hung_bucket_can_be_interrupted(
    mount, bucket, proxy, flags, command, operation
):
    bucket.put_many({"cold": content(6 * MIB), "a/b/c/d/x": b"x"})
    fs = mount(*flags)
    assert (fs / "cold").exists()
    hung = proxy.on(operation).hold()
    caller = subprocess.Popen(command, cwd=fs, stdout=subprocess.DEVNULL)
    hung.wait()
    caller.send_signal(signal.SIGTERM)
    assert caller.wait(15) == -signal.SIGTERM

    hung.release()
    assert (fs / "cold").read_bytes() == content(6 * MIB)
