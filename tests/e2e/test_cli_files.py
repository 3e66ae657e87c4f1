"""ls, stat, du, cat, cp, mv, rm, status and bench, and how they find their PCache."""

import os
from pathlib import Path

import pytest

from support import GIB, KIB, MIB, content, read_tree, write_tree

TREE = {"a": b"a", "d/empty": b"", "d/e/large": content(5 * MIB + 1), "d/[x,y] z": b"odd"}


@pytest.fixture
def origin(scratch: Path) -> Path:
    write_tree(scratch / "origin", TREE)
    return scratch / "origin"


@pytest.fixture
def fs(mount, origin):
    return mount("--upload-delay", "1h", source=origin)


def test_ls_stat_and_du_show_what_is_cached_and_persisted(fs):
    (fs / "d/new").write_bytes(b"new")
    (fs / "d/twin").hardlink_to(fs / "d/new")
    (fs / "d/link").symlink_to("new")
    fs.run("pin", fs / "d/e/large")

    listed = {entry["name"]: entry for entry in fs.json("ls", fs / "d")}
    assert list(listed) == ["[x,y] z", "e", "empty", "link", "new", "twin"]
    assert (listed["e"]["type"], listed["link"]["target"]) == ("directory", "new")
    assert (listed["new"]["persisted"], listed["new"]["cached_bytes"]) == (False, 3)
    assert listed["empty"]["persisted"]
    assert "100% cached  persisted  pinned  large" in fs.run("ls", fs / "d/e").stdout

    [large] = fs.json("stat", fs / "d/e/large")
    assert (large["size"], large["inode"]) == (5 * MIB + 1, (fs / "d/e/large").stat().st_ino)
    assert "persisted  no" in fs.run("stat", fs / "d/new").stdout

    [usage] = fs.json("du", fs / "d")
    assert (usage["files"], usage["directories"], usage["pending_files"]) == (4, 2, 1)
    assert (usage["bytes"], usage["pinned_bytes"]) == (5 * MIB + 7, 5 * MIB + 1)
    assert usage["persisted_bytes"] == usage["bytes"] - 3
    assert "99% persisted" in fs.run("du", fs).stdout


def test_a_long_directory_is_listed_whole(mount, origin):
    names = [f"{i:05}" for i in range(2500)]
    write_tree(origin / "wide", dict.fromkeys(names, b""))
    fs = mount(source=origin)
    assert [entry["name"] for entry in fs.json("ls", fs / "wide")] == names
    assert fs.json("du", fs / "wide")[0]["files"] == len(names)
    assert fs.json("rm", "-r", fs / "wide")["files"] == len(names)


def test_names_stay_text(fs):
    (fs / "odd").mkdir()
    name = b"\x1b[2J\n\xff"
    (fs / "odd" / os.fsdecode(name)).touch()
    assert fs.run("ls", fs / "odd").stdout.endswith("\\x1b[2J\\x0a\\xff\n")
    assert fs.json("ls", fs / "odd")[0]["name_hex"] == name.hex()
    assert "\x1b" not in fs.run("cat", fs / os.fsdecode(name), check=False).stderr


def test_cat_goes_on_after_a_bad_operand(fs):
    names = ["d/e/large", "absent", "d", "d/[x,y] z"]
    done = fs.run("cat", *(fs / name for name in names), text=False, check=False)
    assert done.returncode == 1
    assert done.stdout == TREE["d/e/large"] + b"odd"
    assert b"absent" in done.stderr
    assert b"directory" in done.stderr


def test_a_command_finds_its_pcache(fs, mount, pcache, scratch):
    write_tree(scratch / "second", {"a": b"second"})
    second = mount(source=scratch / "second")
    (scratch / "link").symlink_to(second.path)

    assert fs.run("cat", second / "a").stdout == "second"
    assert fs.run("cat", scratch / "link/a").stdout == "second"
    assert fs.run("cat", "../a", cwd=fs / "d").stdout == "a"
    assert fs.run("cat", "pcache:///d/../a").stdout == "a"
    assert fs.run("cat", "pcache:///a", "--cluster", second).stdout == "second"
    assert pcache("cat", "pcache:///a", cwd=second.path).stdout == "second"

    assert "--cluster" in pcache("status", check=False).stderr
    assert "not inside" in fs.run("ls", scratch, check=False).stderr
    assert "needs a credential" in fs.run("ls", "pcache://127.0.0.1:1/a", check=False).stderr
    assert fs.run("status", "--cluster", scratch, check=False).returncode == 2


def test_cp_goes_out_in_and_across(fs, origin, scratch):
    (fs / "d/link").symlink_to("empty")
    fs.run("cp", "-r", fs / "d", scratch / "out")
    (scratch / "out/empty").chmod(0o700)
    fs.run("cp", "-r", scratch / "out", fs)
    assert fs.json("cp", "-r", f"{fs}/out/.", fs / "d/e")["files"] == 4
    fs.persist()

    expected = {name[2:]: data for name, data in TREE.items() if name.startswith("d/")}
    assert read_tree(scratch / "out") == read_tree(origin / "out") == expected
    assert (fs / "d/e/e/large").read_bytes() == TREE["d/e/large"]
    assert (fs / "out/link").readlink() == Path("empty")
    assert (fs / "out/empty").stat().st_mode & 0o777 == 0o700


def test_cp_replaces_files_and_keeps_holes(fs, scratch):
    with (scratch / "sparse").open("wb") as sparse:
        sparse.seek(GIB)
        sparse.write(b"middle")
        sparse.truncate(2 * GIB)
    fs.run("cp", scratch / "sparse", fs / "a")
    assert fs.json("cp", fs / "a", scratch / "back")["bytes"] < MIB
    with (scratch / "back").open("rb") as back:
        assert os.pread(back.fileno(), 8, GIB - 1) == b"\0middle\0"
        assert back.seek(0, os.SEEK_END) == 2 * GIB
    assert sorted(os.listdir(fs)) == ["a", "d"]


def test_cp_and_mv_refuse_what_would_lose_data(fs, origin):
    (fs / "alias").symlink_to("d")
    (fs / "d/e/a").write_bytes(b"other")
    for words, complaint in [
        (["cp", fs / "a", fs / "a"], "same file"),
        (["cp", fs / "d", fs / "copy"], "add -r"),
        (["cp", "-r", fs / "d", fs / "alias/e"], "inside itself"),
        (["cp", fs / "a", fs / "d/empty", fs / "d/e/large"], "not a directory"),
        (["cp", fs / "a", f"{fs}/absent/"], "not a directory"),
        (["cp", fs / "a", fs / "d/e/a", fs / "d"], "another source"),
        (["mv", fs / "d", fs / "d/e"], "inside itself"),
        (["mv", fs / "absent", fs / "a"], "absent"),
    ]:
        done = fs.run(*words, check=False)
        assert done.returncode == 1
        assert complaint in done.stderr
    fs.persist()
    assert read_tree(origin).items() >= (TREE | {"d/a": b"a"}).items()


def test_a_failed_copy_leaves_both_ends_as_they_were(mount, bucket, proxy, scratch):
    bucket.put_many({"d/good": b"good", "d/bad": content(100 * KIB), "old": b"old"})
    proxy.on("get", key="d/bad").fail(403, "AccessDenied")
    fs = mount()
    assert fs.run("cp", fs / "d/bad", fs / "old", check=False).returncode == 1
    assert fs.run("mv", fs / "d", scratch / "out", check=False).returncode == 1
    fs.persist()
    assert bucket.keys() == ["d/bad", "d/good", "old"]
    assert bucket.get("old") == b"old"
    assert os.listdir(scratch / "out") == ["good"]


def test_mv_goes_within_out_and_in(fs, origin, scratch):
    os.utime(fs / "a", (1000, 2000))
    fs.run("mv", fs / "a", fs / "d")
    fs.run("mv", fs / "d", scratch / "out")
    assert os.listdir(fs) == []
    fs.run("mv", scratch / "out", "pcache:///back")
    assert not (scratch / "out").exists()
    assert (fs / "back/a").stat().st_mtime == 2000
    fs.persist()
    assert read_tree(origin / "back") == {k.removeprefix("d/"): v for k, v in TREE.items()}
    assert not (origin / "d").exists()


def test_rm_removes_only_what_it_is_told_to(fs, origin, scratch):
    (fs / "link").symlink_to("d")
    (scratch / "local").touch()
    for words in [
        [fs / "d"],
        ["-r", fs],
        ["-r", f"{fs}/d/."],
        [fs / "absent"],
        [scratch / "local"],
    ]:
        assert fs.run("rm", *words, check=False).returncode == 1
    fs.run("rm", "-rf", fs / "absent", fs / "link")
    assert f"{fs}/d/e/large\n" in fs.run("rm", "-r", "--dry-run", fs / "d").stdout
    assert read_tree(fs.path) == TREE
    assert (scratch / "local").exists()

    assert fs.json("rm", "-r", fs / "d")["files"] == 3
    fs.persist()
    assert (origin / "a").exists()
    assert not (origin / "d").exists()


def test_a_read_only_mount_refuses_changes(mount, origin):
    fs = mount("--read-only", source=origin)
    for words in [
        ["rm", fs / "a"],
        ["mv", fs / "a", fs / "b"],
        ["cp", fs / "a", fs / "b"],
        ["bench"],
    ]:
        done = fs.run(*words, check=False)
        assert done.returncode == 1
        assert "read-only" in done.stderr
    fs.run("warm", fs)
    assert read_tree(origin) == TREE


def test_status_reports_the_node(fs, origin):
    fs.run("warm", fs / "d/e")
    (fs / "new").write_bytes(b"new")
    status = fs.status("--store")
    assert (status["mount"]["directory"], status["state"]) == (str(fs), str(fs.state))
    assert status["origin"]["url"] == f"file://{origin}"
    assert status["cache"]["fetched_bytes"] >= 5 * MIB
    assert status["pending"]["items"] == [{"path": "/new", "error": ""}]
    assert status["store"]["bytes"] > 0
    assert fs.json("status", fs / "d")["pending"]["operations"] == 0
    assert f"{fs}/new" in fs.run("status").stdout


def test_bench_measures_and_leaves_nothing(fs, origin):
    report = fs.json("bench", fs / "d", "--size", "8M", "--files", "20")
    assert all(report[name]["bytes"] == 8 * MIB for name in ["write", "cold_read", "warm_read"])
    assert report["small_read"]["files"] == 20
    assert fs.status()["origin"]["bytes_read"] >= 8 * MIB
    fs.persist()
    assert sorted(os.listdir(origin / "d")) == ["[x,y] z", "e", "empty"]
