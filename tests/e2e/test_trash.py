"""The recycle bin."""

import os
import shutil
import subprocess

import pytest

from support import MIB, content, read_afresh, read_tree, wait_until, write_tree
from support.datasets import samples, under
from support.gateway import Gateway

TREE = samples(40) | {"large": content(20 * MIB), "empty": b""}


@pytest.fixture(params=["one node", "cluster"])
def fs(request, mount, serve):
    if request.param == "one node":
        return mount("--trash", "1d")
    cluster = serve("--trash", "1d")
    return cluster.mount(cluster.workers[0], "/data")


def in_trash(fs):
    return sorted(item["path"].removeprefix("/data") for item in fs.json("trash", "ls", fs))


@pytest.mark.parametrize("state", ["cold", "persisted", "dirty"])
def test_a_whole_rm_rf_comes_back_after_the_bucket_has_caught_up(fs, bucket, state):
    if state == "cold":
        bucket.put_many(under("work", TREE))
        fs.run("refresh", fs)
    else:
        write_tree(fs / "work", TREE)
    (fs / "work/link").symlink_to("large")
    (fs / "work/hollow").mkdir(0o750)
    (fs / "work/empty").chmod(0o600)
    if state == "persisted":
        fs.persist()
    subprocess.run(["rm", "-rf", fs / "work"], check=True)
    fs.persist()
    assert bucket.keys() == []
    assert os.listdir(fs) == []
    fs.run("evict", fs)

    count = f" {len(TREE) + 1} files"
    assert count in fs.run("trash", "restore", fs / "work", "--dry-run").stdout
    assert os.listdir(fs) == []
    assert count in fs.run("trash", "restore", fs / "work").stdout
    assert read_tree(fs / "work") == TREE
    assert os.readlink(fs / "work/link") == "large"
    assert (fs / "work/hollow").stat().st_mode == 0o40750
    assert (fs / "work/empty").stat().st_mode == 0o100600
    assert in_trash(fs) == []
    fs.persist()
    assert {name: bucket.get(f"work/{name}") for name in TREE} == TREE
    assert fs.json("meta", "check")["found"] == 0


def test_a_new_pcache_with_an_empty_cache_finds_the_trash_in_the_bucket(mount, bucket):
    bucket.put_many(under("work", TREE))
    fs = mount("--trash", "1d")
    shutil.rmtree(fs / "work")
    fs.remount(fresh_state=True)
    fs.run("trash", "restore", fs / "work")
    assert read_tree(fs / "work") == TREE


@pytest.mark.parametrize("how", ["truncate", "rename"])
def test_an_overwritten_file_comes_back_and_overwrites_nothing(fs, how):
    old, new = content(MIB, "old"), content(MIB, "new")
    (fs / "file").write_bytes(old)
    fs.persist()
    (fs / ("file" if how == "truncate" else "temporary")).write_bytes(new)
    if how == "rename":
        (fs / "temporary").replace(fs / "file")
    fs.persist()
    fs.run("evict", fs)
    assert [item["overwritten"] for item in fs.json("trash", "ls", fs)] == [True]

    done = fs.run("trash", "restore", fs / "file", check=False)
    assert done.returncode == 1
    assert "exists, and is left as it is" in done.stderr
    assert read_afresh(fs / "file") == new

    fs.run("trash", "restore", fs / "file", "--replace")
    assert (fs / "file").read_bytes() == old
    fs.run("trash", "restore", fs / "file", "--to", fs / "was/newer")
    assert read_tree(fs.path) == {"file": old, "was/newer": new}


def test_an_earlier_version_is_chosen_by_its_id(fs):
    for version in (b"1", b"22", b"333"):
        (fs / "file").write_bytes(version)
    (fs / "file").unlink()
    ids = {item["size"]: item["id"] for item in fs.json("trash", "ls", fs / "file")}
    fs.run("trash", "restore", fs / "file", "--id", ids[2], "--to", fs / "second")
    fs.run("trash", "restore", fs / "file")
    assert read_tree(fs.path) == {"file": b"333", "second": b"22"}


def test_items_leave_the_bucket_when_their_time_is_up_or_the_trash_is_emptied(mount, bucket):
    def kept():
        return [key for key in bucket.all_keys(".pcache/trash/") if not key.endswith("/")]

    bucket.put_many({"a": b"a", "b": b"b"})
    fs = mount("--trash", "1d")
    (fs / "a").unlink()
    fs.persist()
    assert len(kept()) == 1
    assert "Would delete 1 item" in fs.run("trash", "empty", fs, "--dry-run").stdout
    fs.run("trash", "empty", fs)
    wait_until(lambda: not kept(), "the item to go")

    fs.flags = [*fs.flags[:-1], "3s"]
    fs.remount()
    (fs / "b").unlink()
    fs.persist()
    assert in_trash(fs) == ["/b"]
    wait_until(lambda: not kept(), "the item to expire", timeout=60)
    assert "the trash has nothing" in fs.run("trash", "restore", fs / "b", check=False).stderr


def test_without_the_flag_nothing_is_kept(mount, bucket):
    bucket.put("file", b"data")
    fs = mount()
    (fs / "file").unlink()
    fs.persist()
    assert bucket.all_keys() == []
    assert "--trash" in fs.run("trash", "restore", fs / "file", check=False).stderr


def test_each_key_has_only_its_own_part_of_the_trash(serve, bucket):
    bucket.put_many({"a/file": b"ours", "b/file": b"theirs"})
    cluster = serve("--trash", "1d")
    ours, theirs = (cluster.add_key(name, f"/data/{name}") for name in "ab")
    gateway = Gateway(cluster)
    cluster.let_map_spread()
    gateway.client(ours).put_object(Bucket="data", Key="a/file", Body=b"replaced")
    gateway.client(theirs).delete_object(Bucket="data", Key="b/file")

    listed = cluster.json("trash", "ls", "pcache:///data/a", key=ours)
    assert [item["path"] for item in listed] == ["/data/a/file"]
    for words in (["ls"], ["empty"], ["restore", "--to", "pcache:///data/a/stolen"]):
        for path in ("pcache:///data/b", "pcache:///data"):
            done = cluster.run("trash", *words, path, key=ours, check=False)
            assert "b/file" not in done.stdout
    cluster.run("trash", "restore", "pcache:///data/b", key=theirs)
    assert cluster.run("cat", "pcache:///data/b/file").stdout == "theirs"


def test_names_stay_text_on_the_terminal(mount):
    fs = mount("--trash", "1d")
    name = "\x1b[2J\nforged"
    (fs / name).write_bytes(b"data")
    (fs / name).unlink()
    listing = fs.run("trash", "ls", fs).stdout
    assert "\x1b" not in listing
    assert len(listing.splitlines()) == 1
    fs.run("trash", "restore", fs / name)
    assert read_tree(fs.path) == {name: b"data"}


def test_a_file_of_many_pieces_that_are_not_yet_persisted_is_kept_whole(mount):
    fs = mount("--trash", "1d", "--upload-delay", "1h")
    pieces = [content(100, number) for number in range(70)]
    for name in ("emptied", "removed"):
        for piece in pieces:
            with (fs / name).open("ab") as file:
                file.write(piece)
    (fs / "emptied").write_bytes(b"new")
    (fs / "removed").unlink()
    fs.run("trash", "restore", fs, "--replace")
    assert read_tree(fs.path) == dict.fromkeys(("emptied", "removed"), b"".join(pieces))


def test_a_cache_only_path_loses_nothing_to_the_trash(mount, bucket):
    bucket.put("local/file", b"in the bucket")
    fs = mount("--trash", "1d")
    fs.run("policy", "set", fs / "local", "--cache-only")
    (fs / "local/file").unlink()
    fs.persist()
    (fs / "local/file").write_bytes(b"the only copy")
    done = fs.run("trash", "restore", fs / "local/file", "--replace", check=False)
    assert "would destroy it" in done.stderr
    fs.run("trash", "restore", fs / "local/file", "--to", fs / "back")
    assert read_tree(fs.path) == {"back": b"in the bucket", "local/file": b"the only copy"}


def test_a_file_that_is_deleted_and_restored_during_its_upload_is_whole(mount, bucket, proxy):
    bucket.put("file", content(MIB))
    fs = mount("--trash", "1d")
    upload = proxy.on("put", key="file").hold_reply()
    with (fs / "file").open("ab") as file:
        file.write(b"more")
    upload.wait_held()
    (fs / "file").unlink()
    fs.run("trash", "restore", fs / "file")
    upload.release()
    fs.persist()
    fs.run("evict", fs)
    assert read_afresh(fs / "file") == bucket.get("file") == content(MIB) + b"more"


def test_pcaches_own_directories_stay_out_and_a_dropped_trash_is_announced(mount):
    fs = mount("--trash", "1h")
    for name in ("mine", ".pcache-saving-0123456789abcdef"):
        (fs / name).mkdir()
        (fs / name).rmdir()
    listed = fs.run("trash", "ls", fs).stdout
    assert "mine" in listed
    assert ".pcache-saving" not in listed

    fs.umount()
    fs.flags = fs.flags[:-2]
    assert "the last mount had --trash" in fs.run(*fs.command()).stderr
