"""Quotas, read-only paths, and the cache's share."""

import errno
import os
import subprocess

import pytest

from support import KIB, MIB, Bucket, content, in_background, read_tree, wait_until, write_tree
from support.doors import DOORS, RefusedError
from support.gateway import Gateway, refused
from support.python import file_system


def fails_with(number, action, *args):
    with pytest.raises(OSError, match=f"Errno {number}]"):
        action(*args)


def usage(place):
    (quota,) = place.json("quota", "ls")
    return quota["bytes"], quota["files"]


@pytest.fixture(params=["one node", "cluster"])
def fs(request, mount, serve, bucket):
    bucket.put_many({"team/old": content(100 * KIB), "team/deep/older": b"12345"})
    if request.param == "one node":
        return mount()
    cluster = serve()
    return cluster.mount(cluster.workers[0], "/data")


def test_a_quota_on_bytes_stops_a_writer_and_shows_in_df(fs, bucket):
    fs.run("quota", "set", fs / "team", "--bytes", "1M")
    assert usage(fs) == (100 * KIB + 5, 3)
    shown = subprocess.check_output(["df", "-B1", "--output=size,used", fs / "team"], text=True)
    assert list(map(int, shown.split()[2:])) == [MIB, pytest.approx(100 * KIB, abs=4 * KIB)]

    data = content(2 * MIB)
    with (fs / "team/big").open("wb", buffering=0) as file:
        for offset in range(0, 896 * KIB, 64 * KIB):
            file.write(data[offset : offset + 64 * KIB])
        fails_with(errno.EDQUOT, file.write, data[896 * KIB : 960 * KIB])
        fails_with(errno.EDQUOT, os.ftruncate, file.fileno(), 2 * MIB)
    fails_with(errno.EDQUOT, os.truncate, fs / "team/old", 2 * MIB)
    fs.persist()
    assert bucket.get("team/big") == data[: 896 * KIB]

    (fs / "outside").write_bytes(data)
    fails_with(errno.EDQUOT, os.rename, fs / "outside", fs / "team/inside")
    fails_with(errno.EDQUOT, os.link, fs / "outside", fs / "team/inside")
    (fs / "team/big").unlink()
    (fs / "team/next").write_bytes(data[: 800 * KIB])
    assert usage(fs) == (900 * KIB + 5, 4)
    fs.run("quota", "rm", fs / "team")
    (fs / "team/big").write_bytes(data)
    assert fs.json("quota", "ls") == []


def test_a_quota_on_files_counts_every_kind_and_holds_under_a_race(fs):
    fs.run("quota", "set", fs / "team", "--files", 20)

    def create(thread):
        for number in range(10):
            try:
                (fs / f"team/deep/{thread}-{number}").touch()
            except OSError as error:
                if error.errno != errno.EDQUOT:
                    raise

    for creating in [in_background(create, thread) for thread in range(4)]:
        creating.result(60)
    count = len(os.listdir(fs / "team/deep")) + 2
    assert 20 <= count <= 23  # Each thread may have passed the check with the last place free.
    assert usage(fs)[1] == count
    fails_with(errno.EDQUOT, os.mkdir, fs / "team/more")
    fails_with(errno.EDQUOT, os.symlink, "old", fs / "team/more")
    (fs / "team/old").rename(fs / "team/deep/renamed")
    assert os.statvfs(fs / "team").f_files == 20


def test_mv_takes_a_directory_into_a_quota_and_it_is_counted(fs):
    fs.run("quota", "set", fs / "team", "--bytes", "1M")
    write_tree(fs / "new", {"a/b": b"x" * 1000})
    fails_with(errno.EXDEV, os.rename, fs / "new", fs / "team/new")
    subprocess.run(["mv", fs / "new", fs / "team"], check=True)
    assert usage(fs) == (100 * KIB + 1005, 6)


def test_the_tighter_of_nested_quotas_holds_and_both_outlive_the_mount(fs):
    fs.run("quota", "set", fs / "team", "--bytes", "200K")
    fs.run("quota", "set", fs / "team/deep", "--bytes", "1G")
    fs.remount()
    fails_with(errno.EDQUOT, (fs / "team/deep/big").write_bytes, content(150 * KIB))


def test_setting_a_quota_again_counts_what_was_put_in_the_bucket_from_outside(fs, bucket):
    fs.run("quota", "set", fs / "team", "--bytes", "1M")
    bucket.put("team/outside", content(KIB))
    fs.run("refresh", fs / "team")
    fs.run("quota", "set", fs / "team", "--bytes", "1M")
    assert usage(fs) == (101 * KIB + 5, 4)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["set", "team"], "say what to limit"),
        (["set", "team", "--bytes", "lots"], "lots"),
        (["set", "team", "--files", "-1"], "-1"),
        (["set", "team/old", "--files", "1"], "a quota is on a directory"),
        (["set", "missing", "--files", "1"], "missing"),
        (["rm", "team"], "has no quota"),
    ],
)
def test_a_bad_quota_is_refused(mount, bucket, words, complaint):
    bucket.put("team/old", b"")
    fs = mount()
    done = fs.run("quota", *words, check=False, cwd=fs.path)
    assert done.returncode != 0
    assert complaint in done.stderr
    assert fs.json("quota", "ls") == []


def test_a_directory_keeps_to_its_share_of_the_cache(fs, bucket):
    files = {f"{number}": content(MIB, number) for number in range(10)}
    bucket.put_many({f"{top}/{name}": data for top in "ab" for name, data in files.items()})
    fs.run("refresh", fs)
    fs.run("quota", "set", fs / "a", "--cache", "3M")
    assert read_tree(fs / "a") == read_tree(fs / "b") == files

    def cached(name):
        return fs.json("du", fs / name)[0]["cached_bytes"]

    wait_until(lambda: cached("a") <= 3 * MIB, "the share to hold")
    assert cached("a") >= 2 * MIB
    assert cached("b") == 10 * MIB


def test_a_read_only_directory_refuses_every_change_until_that_is_undone(fs):
    (fs / "free").write_bytes(b"free")
    before = read_tree(fs / "team")
    fs.run("policy", "set", fs / "team/deep", "--read-only")
    file, free = fs / "team/deep/older", fs / "free"
    for action, *args in [
        (os.open, file, os.O_WRONLY),
        (os.open, file, os.O_RDONLY | os.O_TRUNC),
        (os.truncate, file, 0),
        (os.chmod, file, 0o600),
        (os.setxattr, file, "user.a", b"b"),
        (os.unlink, file),
        (os.mkdir, fs / "team/deep/new"),
        (os.rename, file, fs / "out"),
        (os.rename, free, file),
        (os.rename, fs / "team/deep", fs / "moved"),
        (os.rename, fs / "team", fs / "moved"),
        (os.link, file, fs / "alias"),
    ]:
        fails_with(errno.EROFS, action, *args)
    assert read_tree(fs / "team") == before
    (fs / "team/beside").write_bytes(b"beside")
    assert [policy["read_only"] for policy in fs.json("policy", "ls")] == [True]
    fs.run("policy", "rm", fs / "team/deep")
    file.write_bytes(b"changed")


@pytest.fixture(scope="module")
def cluster(new_shared_cluster, s3_server):
    cluster, bucket = new_shared_cluster().start(workers=2), Bucket(s3_server)
    bucket.put_many({"frozen/file": b"frozen", "full/file": b"full"})
    cluster.link("/data", bucket.url, endpoint=bucket.endpoint)
    cluster.run("policy", "set", "pcache:///data/frozen", "--read-only")
    cluster.run("quota", "set", "pcache:///data/full", "--bytes", "1M")
    return cluster


@pytest.fixture(scope="module")
def key(cluster):
    key = cluster.add_key("team", "/data")
    cluster.let_map_spread()
    return key


@pytest.mark.parametrize("door", DOORS, ids=lambda door: door.__name__)
def test_read_only_holds_through_every_door(cluster, key, door):
    way = door(cluster, key, "/data/frozen/file")
    with pytest.raises(RefusedError):
        way.create("/data/frozen/new")
    with pytest.raises(RefusedError):
        way.remove("/data/frozen/file")
    way.create(f"/data/{door.__name__}")
    assert way.read("/data/frozen/file") == b"frozen"


def test_a_quota_holds_through_the_other_doors(cluster, key, scratch):
    data = content(2 * MIB)
    fails_with(errno.EDQUOT, file_system(cluster, key).pipe_file, "/data/full/python", data)
    gateway = cluster.gateways[0] if cluster.gateways else Gateway(cluster)
    with refused(403, "QuotaExceeded"):
        gateway.client(key).put_object(Bucket="data", Key="full/s3", Body=data)
    (scratch / "big").write_bytes(data)
    done = cluster.run("cp", scratch / "big", "pcache:///data/full/cp", key=key, check=False)
    assert "quota of 1.0 MiB" in done.stderr
    assert usage(cluster)[0] <= MIB


def test_a_key_cannot_lift_its_own_limits(cluster, key):
    for words in (
        ["quota", "rm", "pcache:///data/full"],
        ["policy", "rm", "pcache:///data/frozen"],
    ):
        assert "secret" in cluster.run(*words, key=key, check=False).stderr
    assert len(cluster.json("quota", "ls")) == len(cluster.json("policy", "ls")) == 1
