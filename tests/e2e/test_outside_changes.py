"""Promises 4 and 5, Never wrong and Never destructive, with another writer at the bucket."""

import errno
import os
import subprocess
from fnmatch import fnmatchcase

import pytest

from support import MIB, content, read_tree, wait_until, write_tree

READS = {"get", "head", "list", "head_bucket", "location", "list_uploads"}


def conflict_copy(bucket, name):
    """The key of the one conflict copy of `name`."""
    (key,) = [key for key in bucket.keys() if fnmatchcase(key, f"{name}.conflict-?*")]
    return key


def persist_with_a_conflict(fs):
    """A script that waits for its files must learn that one went elsewhere."""
    done = fs.run("persist", fs, check=False)
    assert done.returncode == 1
    assert "conflict" in done.stderr
    assert fs.status()["pending"]["operations"] == 0


def change_outside(bucket, size):
    """Replaces, deletes and adds an object, and returns what the bucket then holds."""
    bucket.put("d/replaced", content(size, "new"))
    bucket.delete("d/deleted")
    bucket.put("d/sub/added", b"added")
    return {"d/replaced": content(size, "new"), "d/sub/added": b"added"}


@pytest.mark.parametrize("flags", [[], ["--no-passthrough"]], ids=["default", "no-passthrough"])
@pytest.mark.parametrize("size", [1000, 8 * MIB])
def test_refresh_shows_outside_changes_at_once(mount, bucket, flags, size):
    fs = mount("--refresh", "1h", *flags)
    before = {"d/replaced": content(size, "old"), "d/deleted": b"x"}
    bucket.put_many(before)
    fs.run("refresh", fs)
    for _ in range(2):  # The second reading comes from the kernel's pages, or passes through.
        assert read_tree(fs.path) == before
    after = change_outside(bucket, size)
    assert read_tree(fs.path) == before

    fs.run("refresh", fs)
    assert (fs / "d/replaced").read_bytes() == after["d/replaced"]
    with pytest.raises(FileNotFoundError):
        (fs / "d/deleted").read_bytes()
    assert read_tree(fs.path) == after


def test_outside_changes_show_after_the_refresh_interval(mount, bucket):
    before = {"d/replaced": content(1000, "old"), "d/deleted": b"x"}
    bucket.put_many(before)
    fs = mount("--refresh", "1s")
    assert read_tree(fs.path) == before
    assert not (fs / "d/sub").exists()
    after = change_outside(bucket, 1000)

    # By name first: a program that polls for a file never lists its directory.
    wait_until(lambda: (fs / "d/replaced").read_bytes() == after["d/replaced"], "the change", 10)
    wait_until((fs / "d/sub/added").exists, "the addition", 10)
    wait_until(lambda: not (fs / "d/deleted").exists(), "the deletion", 10)
    assert read_tree(fs.path) == after


def test_outside_changes_to_files_written_here_show_too(mount, bucket):
    fs = mount()
    write_tree(fs.path, {"d/replaced": content(1000, "old"), "d/deleted": b"x"})
    fs.persist()
    after = change_outside(bucket, 1000)
    fs.run("refresh", fs)
    assert read_tree(fs.path) == after


def test_a_reader_never_gets_a_mixture_of_two_versions(mount, bucket, proxy):
    old, new = content(48 * MIB, "old"), content(48 * MIB, "new")
    bucket.put("a", old)
    fs = mount("--refresh", "1h")
    with (fs / "a").open("rb", buffering=0) as handle:
        assert handle.read(4096) == old[:4096]
        bucket.put("a", new)
        with pytest.raises(OSError, match=r"Stale file handle|Input/output error"):
            os.pread(handle.fileno(), 4096, 47 * MIB)
        assert any(request.status == 412 for request in proxy.requests("get", key="a"))

        fs.run("refresh", fs)
        assert (fs / "a").read_bytes() == new
        for offset in range(0, len(old), 4 * MIB):
            try:
                assert os.pread(handle.fileno(), 4096, offset) == old[offset : offset + 4096]
            except OSError as error:
                if error.errno not in (errno.ESTALE, errno.EIO):
                    raise


def test_a_download_cut_short_leaves_no_zeros(mount, bucket, proxy):
    data = content(5 * MIB)
    bucket.put("a", data)
    fs = mount()
    cut = proxy.on("get", key="a", times=3).truncate(1000)
    assert (fs / "a").read_bytes() == data
    assert cut.hits == 3


@pytest.mark.parametrize("existed", [False, True], ids=["created", "overwritten"])
def test_a_pending_write_that_meets_an_outside_one_keeps_both(mount, bucket, existed):
    if existed:
        bucket.put("d/a", b"original")
    fs = mount("--upload-delay", "1h")
    write_tree(fs.path, {"d/a": b"ours"})
    bucket.put("d/a", b"theirs")
    persist_with_a_conflict(fs)

    files = {"d/a": b"theirs", conflict_copy(bucket, "d/a"): b"ours"}
    assert bucket.files() == files
    assert read_tree(fs.path) == files
    (incident,) = fs.incidents("conflict")
    assert "d/a" in incident["path"]


def test_a_conflict_is_found_even_if_a_refresh_saw_the_outside_write_first(mount, bucket):
    bucket.put("a", b"original")
    fs = mount("--upload-delay", "1h")
    (fs / "a").write_bytes(b"ours")
    bucket.put("a", b"theirs")
    fs.run("refresh", fs)
    persist_with_a_conflict(fs)
    assert bucket.files() == {"a": b"theirs", conflict_copy(bucket, "a"): b"ours"}


def test_a_conflict_is_found_at_the_end_of_a_multipart_upload(mount, bucket, proxy):
    ours = content(72 * MIB)
    fs = mount()
    completion = proxy.on("complete_upload", key="a").hold()
    (fs / "a").write_bytes(ours)
    completion.wait()
    bucket.put("a", b"theirs")
    completion.release()
    persist_with_a_conflict(fs)
    assert bucket.files() == {"a": b"theirs", conflict_copy(bucket, "a"): ours}


def test_a_pending_delete_spares_an_object_replaced_outside(mount, bucket):
    bucket.put("a", b"original")
    fs = mount("--upload-delay", "1h")
    (fs / "a").unlink()
    bucket.put("a", b"theirs")
    persist_with_a_conflict(fs)
    fs.run("refresh", fs)
    assert bucket.files() == read_tree(fs.path) == {"a": b"theirs"}


def test_removing_a_directory_spares_an_object_added_outside(mount, bucket):
    bucket.put("d/known", b"known")
    fs = mount("--upload-delay", "1h")
    (fs / "d/known").unlink()
    (fs / "d").rmdir()
    bucket.put("d/theirs", b"theirs")
    fs.persist()
    fs.run("refresh", fs)
    assert bucket.files() == read_tree(fs.path) == {"d/theirs": b"theirs"}


def test_a_pending_write_survives_an_outside_delete(mount, bucket):
    bucket.put("a", b"original")
    fs = mount("--upload-delay", "1h")
    (fs / "a").write_bytes(b"ours")
    bucket.delete("a")
    fs.persist()
    assert list(bucket.files().values()) == [b"ours"]


def test_a_patch_whose_base_vanished_is_reported_and_not_padded(mount, bucket):
    bucket.put("a", content(32 * MIB))
    fs = mount("--upload-delay", "1h")
    with (fs / "a").open("r+b") as file:
        file.write(b"patch")
    bucket.put("a", b"theirs")
    fs.run("persist", fs, "--timeout", "10s", check=False)

    assert bucket.files() == {"a": b"theirs"}
    assert len(fs.incidents("lost")) == 1


def test_a_pcache_that_is_only_read_writes_nothing(mount, bucket, proxy):
    files = {"a": b"a", "d/b": content(3 * MIB)}
    bucket.put_many(files)
    fs = mount()
    assert read_tree(fs.path) == files
    for command in ["warm", "pin", "unpin", "evict", "refresh", "persist"]:
        fs.run(command, fs)
    fs.umount()
    assert {request.operation for request in proxy.requests()} <= READS
    assert bucket.all_keys() == sorted(files)


def test_a_read_only_mount_refuses_every_change(mount, bucket, proxy):
    bucket.put_many({"a": b"a", "d/b": b"b"})
    fs = mount("--read-only")
    changes = [
        lambda: (fs / "new").touch(),
        lambda: (fs / "a").open("r+b"),
        lambda: os.truncate(fs / "a", 0),
        lambda: (fs / "a").unlink(),
        lambda: (fs / "a").rename(fs / "c"),
        lambda: (fs / "a").chmod(0o600),
        lambda: (fs / "e").mkdir(),
        lambda: (fs / "link").symlink_to("a"),
        lambda: os.setxattr(fs / "a", "user.x", b"1"),
    ]
    for change in changes:
        with pytest.raises(OSError, match="Read-only file system"):
            change()
    for command in [["rm", fs / "a"], ["mv", fs / "a", fs / "c"], ["cp", fs / "a", fs / "c"]]:
        assert fs.run(*command, check=False).returncode == 1

    assert read_tree(fs.path) == {"a": b"a", "d/b": b"b"}
    fs.umount()
    assert {request.operation for request in proxy.requests()} <= READS


def test_pcaches_own_objects_are_out_of_reach_of_the_mount(mount, bucket):
    fs = mount()
    (fs / "link").symlink_to("anywhere")
    fs.persist()
    own = bucket.all_keys()
    assert own
    assert all(key.startswith(".pcache/") for key in own)

    fs.run("refresh", fs)
    assert os.listdir(fs) == ["link"]
    assert not (fs / ".pcache").exists()
    assert subprocess.run(["mkdir", fs / ".pcache"], check=False).returncode != 0
    fs.persist()
    assert bucket.all_keys() == own
