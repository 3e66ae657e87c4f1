"""`dataset import` indexes tar archives where they lie, and keeps their versions readable."""

import gzip
import os
import stat
import subprocess
import tarfile

import pytest

from support import MIB, content, read_tree, write_tree
from support.datasets import fold, samples
from support.shelves import dataset_names, files_of, history, member, refusal, shelf, tar_of

FIRST = samples(10, seed="first")
SECOND = {f"more/{name}": data for name, data in samples(10, seed="second").items()}


def test_archives_of_every_dialect_become_one_tree_and_are_not_copied(mount, bucket, proxy):
    long_name = "/".join(["d" * 120, "e" * 150, "f" * 200])
    gnu = {f"gnu/{long_name}": b"long", os.fsdecode(b"gnu/caf\xe9"): b"latin", "both/gnu": b"1"}
    pax = {f"pax/{long_name}": b"longer", "pax/日本語": b"utf", "pax/large": content(9 * MIB + 5)}
    ustar = {"ustar/empty": b"", f"ustar/{'p' * 90}/{'n' * 90}": b"split", "both/ustar": b"2"}
    archives = {
        "shards/a.tar": tar_of(gnu, dialect=tarfile.GNU_FORMAT),
        "shards/deeper/b.tar": tar_of(
            pax,
            member("pax/hollow", tarfile.DIRTYPE),
            member("pax/soft", tarfile.SYMTYPE, "large"),
            member("pax/hard", tarfile.LNKTYPE, "pax/日本語"),
        ),
        "odd-name": tar_of(ustar, dialect=tarfile.USTAR_FORMAT),
        "shards/nothing.tar": tar_of({}),
        "shards/index.json": b"{}",
    }
    bucket.put_many(archives)
    fs = mount()

    operands = [fs / "shards", fs / "odd-name", fs / "shards/a.tar"]
    job = fs.json("dataset", "import", "web", *operands, "-m", "As found")

    assert job["versions"] == ["web@v1"]
    assert proxy.bytes_downloaded("shards/deeper/b.tar") == len(archives["shards/deeper/b.tar"])
    assert proxy.bytes_uploaded() < 64 * 1024
    assert files_of(fs, "web@v1") == gnu | pax | ustar | {"pax/hard": b"utf"}
    assert os.listdir(fs / ".datasets/web/v1/pax/hollow") == []
    assert os.readlink(fs / ".datasets/web/v1/pax/soft") == "large"
    assert fs.json("dataset", "log", "web")[0]["message"] == "As found"
    fs.run("dataset", "verify", "web")
    assert bucket.files() == archives


def test_an_archive_just_made_by_tar_has_the_digest_of_its_folded_source(mount):
    fs = mount("--upload-delay", "1h")
    write_tree(fs / "source", FIRST)
    subprocess.run(["tar", "-cf", fs / "made.tar", "-C", fs / "source", "."], check=True)
    fs.run("dataset", "import", "indexed", fs / "made.tar")
    fold(fs, "folded", fs / "source")
    assert files_of(fs, "indexed@v1") == FIRST
    assert len({latest["digest"] for latest in fs.json("dataset", "ls")}) == 1


def test_each_bad_archive_is_refused_by_name_and_nothing_is_left(mount, bucket):
    whole = tar_of({"one": content(5000), "two": content(5000)})
    cases = {
        "absolute": ([tar_of({"/etc/passwd": b"x"})], ["0.tar", "/etc/passwd"]),
        "upward": ([tar_of({"a/../../b": b"x"})], ["0.tar", "a/../../b"]),
        "twice": ([tar_of({"same": b"x"}, member("same", tarfile.REGTYPE))], ["0.tar", "same"]),
        "across": ([tar_of({"a/same": b"x"})] * 2, ["0.tar", "1.tar", "a/same"]),
        "clash": ([tar_of({"thing": b"x"}), tar_of({"thing/in": b"y"})], ["'thing' is both"]),
        "cut": ([tar_of(FIRST), whole[:9000]], ["1.tar", "two"]),
        "zipped": ([gzip.compress(whole)], ["0.tar", "gzip", "in place"]),
        "several": ([b"text" * 300, tar_of(FIRST), b""], ["0.tar", "2.tar"]),
    }
    for case, (archives, _) in cases.items():
        bucket.put_many({f"{case}/{n}.tar": data for n, data in enumerate(archives)})
    bucket.put_many({"gz/a.tar": whole, "gz/b.tar.gz": gzip.compress(whole), "none/a.txt": b"x"})
    fs = mount()

    for case, (_, words) in cases.items():
        said = refusal(fs, "import", "bad", fs / case)
        assert all(word in said for word in words), (case, said)
    assert "b.tar.gz" in refusal(fs, "import", "bad", fs / "gz")
    assert "dataset create" in refusal(fs, "import", "bad", fs / "none")
    assert "absent" in refusal(fs, "import", "bad", fs / "gz/a.tar", fs / "absent")
    (fs / "none/link.tar").symlink_to("../gz/a.tar")
    assert "symbolic link" in refusal(fs, "import", "bad", fs / "none")
    assert "--recover" in refusal(fs, "import", "bad", status=2)

    assert dataset_names(fs) == []
    # Were it still held, removing it would copy it to the shelf.
    (fs / "cut/0.tar").unlink()
    fs.persist()
    assert shelf(bucket, "bad") == []


def test_an_archive_that_is_only_in_the_cache_is_refused(mount):
    fs = mount()
    (fs / "local").mkdir()
    fs.run("policy", "set", fs / "local", "--cache-only")
    (fs / "local/a.tar").write_bytes(tar_of(FIRST))
    assert "cache-only" in refusal(fs, "import", "web", fs / "local")


def test_a_private_archive_makes_a_private_version(mount):
    fs = mount()
    write_tree(fs / "shards", {"a.tar": tar_of(FIRST), "b.tar": tar_of(SECOND)})
    fs.run("dataset", "import", "web", fs / "shards")
    (fs / "shards/b.tar").chmod(0o600)
    fs.run("dataset", "import", "web", fs / "shards")
    (fs / "shards").chmod(0o750)
    fs.run("dataset", "import", "web", fs / "shards/a.tar")
    modes = [stat.S_IMODE((fs / f".datasets/web/v{n}").stat().st_mode) for n in (1, 2, 3)]
    assert modes == [0o755, 0o700, 0o750]


CHANGES = {
    "overwritten": lambda top: (top / "shards/a.tar").write_bytes(b"something else"),
    "renamed": lambda top: (top / "shards/a.tar").rename(top / "elsewhere.tar"),
    "replaced": lambda top: (top / "shards/b.tar").rename(top / "shards/a.tar"),
    "deleted": lambda top: (top / "shards/a.tar").unlink(),
    "directory renamed": lambda top: (top / "shards").rename(top / "moved"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("origin", ["bucket", "directory"])
def test_a_version_outlives_what_is_done_to_its_archives(mount, bucket, scratch, origin, change):
    archives = {"shards/a.tar": tar_of(FIRST), "shards/b.tar": tar_of(SECOND)}
    if origin == "bucket":
        bucket.put_many(archives)
    else:
        write_tree(scratch / "origin", archives)
    fs = mount(source=bucket.url if origin == "bucket" else scratch / "origin")
    fs.run("dataset", "import", "web", fs / "shards")
    fs.run("dataset", "import", "twin", fs / "shards/a.tar")

    CHANGES[change](fs.path)
    fs.persist()
    namespace = read_tree(fs.path)
    assert namespace.get("shards/a.tar") != archives["shards/a.tar"]
    assert files_of(fs, "twin@v1") == FIRST
    fs.run("dataset", "rm", "twin", "--all")
    fs.run("dataset", "verify", "web")

    fs.remount(fresh_state=True)
    fs.run("dataset", "import", "--recover", fs)
    assert files_of(fs, "web@v1") == FIRST | SECOND
    fs.run("dataset", "rm", "web", "--all")
    if origin == "bucket":
        assert (bucket.files(), shelf(bucket, "web")) == (namespace, [])
    else:
        assert read_tree(scratch / "origin") == namespace
        assert os.listdir(scratch / "origin/.pcache/datasets") == []


def test_a_reader_follows_an_archive_that_is_copied_aside_across_a_crash(mount, bucket, proxy):
    bucket.put_many({"a.tar": tar_of(FIRST), "b.tar": tar_of(SECOND), "c.tar": tar_of({"c": b"c"})})
    fs = mount()
    fs.run("dataset", "import", "web", fs)
    # A new PCache holds what it has recovered, just as the first did.
    fs.remount(fresh_state=True)
    fs.run("dataset", "import", "--recover", fs)

    copied = proxy.on("copy", key="*/spares/*").hold_reply()
    (fs / "a.tar").unlink()
    copied.wait_held()
    fs.kill()
    copied.release()
    fs.start()
    fs.persist()
    assert (fs / ".datasets/web/v1/c").read_bytes() == b"c"
    (fs / "b.tar").unlink()
    fs.persist()

    assert bucket.keys() == ["c.tar"]
    assert files_of(fs, "web@v1") == FIRST | SECOND | {"c": b"c"}


def test_an_archive_changed_outside_is_an_error_and_never_wrong_bytes(mount, bucket):
    bucket.put_many({"a.tar": tar_of({"a": b"right"}), "b.tar": tar_of({"b": b"intact"})})
    fs = mount()
    fs.run("dataset", "import", "web", fs)
    bucket.put("a.tar", tar_of({"a": b"wrong"}))

    with pytest.raises(OSError, match=r"Stale|Input/output"):
        (fs / ".datasets/web/v1/a").read_bytes()
    assert (fs / ".datasets/web/v1/b").read_bytes() == b"intact"
    said = refusal(fs, "verify", "web")
    assert "v1/a: " in said
    assert "a.tar is gone, or was changed outside" in said
    assert "v1/b" not in said


def test_an_archive_that_changes_while_it_is_indexed_fails_the_version(mount, bucket, proxy):
    bucket.put("a.tar", tar_of(FIRST))
    fs = mount()
    read = proxy.on("get", key="a.tar").hold()
    job = fs.json("dataset", "import", "web", fs / "a.tar", "--detach")
    read.wait_held()
    bucket.put("a.tar", tar_of(SECOND))
    read.release()
    done = fs.run("job", "wait", job["id"], check=False)
    assert done.returncode == 1
    assert "a.tar: it changed while" in done.stderr
    assert shelf(bucket, "web") == []


@pytest.mark.parametrize("step", ["*/drafts/*", "*.manifest", "*/versions/v1"])
def test_a_crash_at_any_step_of_publishing_gives_one_whole_version(mount, bucket, proxy, step):
    bucket.put("a.tar", tar_of(FIRST))
    fs = mount()
    stored = proxy.on("put", key=step).hold_reply()
    job = fs.json("dataset", "import", "web", fs / "a.tar", "--detach")
    stored.wait_held()
    assert dataset_names(fs) == []
    fs.kill()
    stored.release()
    fs.start()

    assert fs.json("job", "wait", job["id"])["versions"] == ["web@v1"]
    assert history(fs, "web") == {1: []}
    assert files_of(fs, "web@v1") == FIRST
    assert [key.split("/")[3] for key in shelf(bucket, "web")] == ["data", "versions"]


def test_a_read_only_link_needs_packs_elsewhere(mount, bucket, scratch):
    bucket.put("a.tar", tar_of(FIRST))
    fs = mount("--read-only")
    assert "--packs" in refusal(fs, "import", "web", fs)
    assert "absent" in refusal(fs, "import", "web", fs, "--packs", scratch / "absent")
    (scratch / "packs").mkdir()
    fs.run("dataset", "import", "web", fs, "--packs", scratch / "packs")
    assert files_of(fs, "web@v1") == FIRST
    assert bucket.all_keys() == ["a.tar"]
