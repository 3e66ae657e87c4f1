"""Reading versions of datasets through `.datasets`, on one node."""

import errno
import fcntl
import mmap
import os
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import KIB, MIB, content, read_afresh, read_tree, wait_until, write_tree
from support.datasets import SHELVES, fold, packs_in, samples, under

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="ONLY ROOT CAN ACT AS ANOTHER USER")


def images(count, size=64 * KIB):
    return {f"c{n % 2}/{n:04}": content(size + n, n) for n in range(count)}


def folded(fs, files, *flags, name="set"):
    """Folds the files, leaves nothing of them or their packs cached, and returns the version."""
    write_tree(fs / name, files)
    (version,) = fold(fs, name, fs / name, *flags)["versions"]
    fs.persist()
    fs.run("evict", fs / name, fs / ".datasets" / name)
    return fs / ".datasets" / version.replace("@", "/")


def error_of(action):
    with pytest.raises(OSError) as raised:
        action()
    return raised.value.errno


def mapped_by(fs):
    """The cache files that the daemon has mapped, with " (deleted)" after evicted ones."""
    lines = Path(f"/proc/{fs.pid}/maps").read_text().splitlines()
    # The worker's own mappings cannot be read, and only tell it what is in memory.
    readable = [line for line in lines if "/pcache.data/" in line and " r--" in line]
    return sorted({line.split(maxsplit=5)[5] for line in readable})


def read_until_mapped(fs, version, files, packs):
    def attempt():
        assert {name: read_afresh(version / name) for name in files} == files
        return len(mapped_by(fs)) == packs

    wait_until(attempt, "the packs to be mapped")


def damage_in_transit(proxy, key, offset):
    """Has the origin give a wrong byte, under the right version."""

    def edit(request, response):
        start = int(request.headers.get("range", "bytes=0-").removeprefix("bytes=").split("-")[0])
        body = bytearray(response.body)
        if start <= offset < start + len(body):
            body[offset - start] ^= 1
        response.body = bytes(body)

    return proxy.on("get", key=key).rewrite_response(edit)


def test_the_tree_equals_the_source(mount):
    fs = mount()
    files = samples(30) | {f"wide/{n}": b"" for n in range(1100)}
    files |= {os.fsdecode(b"odd \xff\n"): b"odd", "pieces": content(3 * MIB + 5, 1)}
    files |= {"large": content(9 * MIB + 1, 2)}
    write_tree(fs / "set", files)
    (fs / "set/hollow").mkdir(mode=0o710)
    (fs / "set/link").symlink_to("class0/00000.jpg")
    (fs / "set/pieces").chmod(0o640)
    os.utime(fs / "set/large", (5, 1_000_000_000))
    version = folded(fs, {})

    assert read_tree(version) == files
    assert (version / "link").read_bytes() == files["class0/00000.jpg"]
    names = [path.relative_to(fs / "set") for path in (fs / "set").rglob("*")]
    assert sorted(path.relative_to(version) for path in version.rglob("*")) == sorted(names)
    for name in names:
        ours, theirs = (version / name).lstat(), (fs / "set" / name).lstat()
        assert (ours[0], ours[4:6], ours[8]) == (theirs[0], theirs[4:6], theirs[8]), name
    assert error_of((version / "absent").stat) == errno.ENOENT

    inodes = {name: (version / name).lstat().st_ino for name in names}
    assert len(set(inodes.values())) == len(names)
    fs.remount()
    assert {name: (version / name).lstat().st_ino for name in names} == inodes
    for name in ("pieces", "large"):
        with (version / name).open("rb", buffering=0) as file:
            for offset, length in [(MIB - 1, 2), (2 * MIB + 7, 99 * KIB), (3 * MIB, MIB)]:
                assert os.pread(file.fileno(), length, offset) == files[name][offset:][:length]
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
                assert mapping[:] == files[name]


def test_it_is_entered_but_not_listed_and_nothing_in_it_changes(mount, bucket):
    bucket.put_many({".datasets/theirs": b"theirs", "deeper/.datasets/file": b"ordinary"})
    fs = mount()
    version = folded(fs, {"d/f": b"f"})
    top, file = fs / ".datasets", version / "d/f"
    assert sorted(os.listdir(fs)) == ["deeper", "set"]
    assert os.listdir(top) == ["set"]
    assert (fs / "deeper/.datasets/file").read_bytes() == b"ordinary"

    changes = [
        lambda: file.open("r+b"),
        lambda: os.truncate(file, 0),
        lambda: file.chmod(0o600),
        lambda: os.setxattr(file, "user.a", b"b"),
        file.unlink,
        lambda: file.rename(fs / "out"),
        lambda: (fs / "set/d/f").rename(version / "in"),
        lambda: (version / "new").touch(),
        lambda: (version / "new").symlink_to("d"),
        (top / "set/v2").mkdir,
        (top / "set/latest").unlink,
        (top / "other").mkdir,
        top.rmdir,
        lambda: top.rename(fs / "moved"),
        lambda: (fs / "deeper").rename(top),
    ]
    assert [error_of(change) for change in changes] == [errno.EROFS] * len(changes)
    assert error_of(lambda: os.link(file, fs / "linked")) == errno.EXDEV
    with file.open("rb") as reading:
        fcntl.flock(reading, fcntl.LOCK_SH)
        assert error_of(lambda: fcntl.flock(reading, fcntl.LOCK_EX)) == errno.EROFS
    fs.persist()
    assert read_tree(version) == {"d/f": b"f"}
    assert bucket.get(".datasets/theirs") == b"theirs"


def test_new_versions_moved_tags_and_removals_show(mount):
    fs = mount()
    dataset = folded(fs, {"f": b"one"}).parent
    fs.run("dataset", "tag", "set", "best")
    assert (dataset / "best/f").read_bytes() == (dataset / "latest/f").read_bytes() == b"one"

    assert (folded(fs, {"f": b"two"}) / "f").read_bytes() == b"two"
    fs.run("dataset", "tag", "--force", "set@v2", "best")
    assert sorted(os.listdir(dataset)) == ["best", "latest", "v1", "v2"]
    for link in ("best", "latest"):
        wait_until(lambda link=link: (dataset / link / "f").read_bytes() == b"two", link)

    fs.run("dataset", "rm", "--all", "set")
    wait_until(lambda: not (dataset / "v1/f").exists() and not dataset.exists(), "the removal")
    assert (folded(fs, {"f": b"three"}) / "f").read_bytes() == b"three"
    assert (dataset / "v1/f").read_bytes() == b"three"


def test_a_version_that_is_removed_while_open_gives_its_bytes_or_an_error(mount):
    fs = mount()
    large = content(9 * MIB)
    version = folded(fs, {"seen": b"seen", "large": large})
    with (version / "seen").open("rb") as seen, (version / "large").open("rb") as unseen:
        assert seen.read() == b"seen"
        fs.run("dataset", "rm", "--all", "set")
        wait_until(lambda: not version.exists(), "the removal")
        assert os.pread(seen.fileno(), 9, 0) == b"seen"
        assert os.fstat(unseen.fileno()).st_size == len(large)
        assert error_of(unseen.read) == errno.ESTALE


def test_a_cold_shuffled_epoch_fetches_each_pack_once_and_maps_it(mount, bucket, proxy):
    fs = mount()
    files = images(600, 16 * KIB)
    version = folded(fs, files, "--pack-size", "4M")
    packs = packs_in(bucket, "set")
    proxy.forget()
    names = random.Random(1).sample(sorted(files), len(files))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: (version / name).read_bytes(), names)) == [
            files[name] for name in names
        ]
    assert len(proxy.requests("get", key="*.tar")) < len(files) / 10
    read_until_mapped(fs, version, files, len(packs))
    assert proxy.bytes_downloaded("*.tar") == sum(map(len, packs.values()))

    # Mappings hold up no eviction, and do not outlast it.
    wait_until(lambda: fs.status()["cache"]["loans"] == 0, "the loans to be returned")
    assert fs.json("evict", version)["kept_bytes"] == 0
    wait_until(lambda: not mapped_by(fs), "the evicted packs to be unmapped")


def test_a_dataset_larger_than_the_cache_does_not_thrash(mount, proxy):
    fs = mount()
    files = images(320, 256 * KIB)
    size = sum(map(len, files.values()))
    version = folded(fs, files, "--pack-size", "2M")
    fs.remount("--cache-size", "40M")
    downloaded = []
    for epoch in range(3):
        proxy.forget()
        for name in random.Random(epoch).sample(sorted(files), len(files)):
            assert read_afresh(version / name) == files[name]
        downloaded.append(proxy.bytes_downloaded() / size)
        assert fs.status()["cache"]["used_bytes"] <= 40 * MIB
    # Whole packs on every miss would come to several times its size.
    assert downloaded[0] < 1.3
    assert downloaded[2] < 0.85


@pytest.mark.parametrize("damage", ["flipped", "cut short"])
def test_damage_to_a_mapped_pack_is_repaired(mount, scratch, damage):
    fs = mount("--cache-dir", scratch / "cache")
    files = images(30)
    version = folded(fs, files)
    read_until_mapped(fs, version, files, 1)
    with Path(mapped_by(fs)[0]).open("r+b") as pack:
        if damage == "flipped":
            os.pwrite(pack.fileno(), b"wrong", MIB)
        else:
            pack.truncate(MIB)
    assert {name: read_afresh(version / name) for name in files} == files
    assert fs.status()["cache"]["corrupt_blocks"] > 0


def test_damage_in_the_origin_fails_only_its_file_and_only_while_it_lasts(mount, bucket, proxy):
    fs = mount()
    files = images(30) | {"large": content(9 * MIB)}
    version = folded(fs, files)
    ((key, pack),) = packs_in(bucket, "set").items()
    (copy,) = [k for k in bucket.all_keys(SHELVES) if bucket.head(k)["ContentLength"] == 9 * MIB]
    damage_in_transit(proxy, key, pack.index(files["c0/0010"]) + 5)
    damage_in_transit(proxy, copy, 5 * MIB)
    fs.run("warm", version)  # Passthrough must not skip the check.

    for name, data in files.items():
        if name in ("c0/0010", "large"):
            assert error_of((version / name).read_bytes) == errno.EIO
        else:
            assert (version / name).read_bytes() == data
    refused = fs.run("cat", version / "c0/0010", check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "'c0/0010' of set@v1 is damaged" in refused.stderr

    proxy.clear()
    for name in ("c0/0010", "large"):
        assert fs.run("cat", version / name, text=False).stdout == files[name]


def test_a_damaged_manifest_is_an_error_until_the_origin_has_it_right(mount, bucket, proxy):
    fs = mount()
    files = samples(20)
    version = folded(fs, files)
    (key,) = [key for key in bucket.all_keys(SHELVES) if key.endswith(".manifest")]
    fs.remount(fresh_state=True).run("dataset", "import", "--recover", fs.path)
    rule = damage_in_transit(proxy, key, bucket.head(key)["ContentLength"] // 2)
    assert error_of(lambda: read_tree(version)) == errno.EIO
    assert "manifest" in fs.run("ls", version, check=False).stderr
    rule.release()
    assert read_tree(version) == files


def test_a_large_file_gets_passthrough_once_it_is_cached(mount):
    fs = mount()
    if not (report := fs.status()["mount"])["passthrough"]:
        pytest.skip(f"PASSTHROUGH IS NOT TESTED HERE: {report['passthrough_obstacle']}")
    large = content(9 * MIB + 1)
    version = folded(fs, {"large": large})
    before = fs.status()["mount"]["passthrough_opens"]
    fs.run("warm", version / "large")
    assert (version / "large").read_bytes() == large
    assert fs.status()["mount"]["passthrough_opens"] == before + 1


def test_commands_read_it_and_act_on_its_objects(mount, bucket, proxy, scratch):
    fs = mount()
    files = images(60)
    version = folded(fs, files, "--pack-size", "1M")
    latest, stored = version.parent / "latest", fs / ".datasets/.packs/set/v1"
    packs = packs_in(bucket, "set")
    numbers = [str(number) for number in range(len(packs))]
    assert sorted(os.listdir(stored)) == [*numbers, "manifest"]

    def local():
        return [os.getxattr(stored / number, "user.pcache.local") == b"1" for number in numbers]

    assert [entry["name"] for entry in fs.json("ls", f"{latest}/")] == ["c0", "c1"]
    assert fs.json("du", latest)[0]["cached_bytes"] == 0
    assert fs.json("warm", latest / "c0/0000")["files"] == 1
    assert local() == [True] + [False] * (len(packs) - 1)
    assert fs.json("pin", latest)["files"] == len(packs) + 1
    (usage,) = fs.json("du", latest)
    assert usage["cached_bytes"] == usage["pinned_bytes"] == sum(map(len, files.values()))
    assert fs.json("evict", latest)["kept_bytes"] > 0

    proxy.forget()
    assert {(stored / number).read_bytes() for number in numbers} == set(packs.values())
    assert str(len(files["c1/0001"])) in fs.run("stat", latest / "c1/0001").stdout.replace(",", "")
    fs.run("cp", "-r", version, scratch / "copy")
    assert read_tree(scratch / "copy") == files
    assert proxy.bytes_downloaded() == 0

    fs.run("unpin", latest)
    fs.run("evict", latest / "c1")
    assert local()[0]
    assert not local()[-1]
    assert "does not exist" in fs.run("warm", latest / "absent", check=False).stderr
    assert "cannot be changed" in fs.run("rm", version / "c0/0000", check=False).stderr


@needs_root
def test_other_users_see_only_what_they_could_read_in_the_source(mount):
    fs = mount("--allow-other")
    top = fs / ".datasets"

    def nobody(*command):
        options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "capture_output": True}
        done = subprocess.run(command, check=False, **options)
        assert done.returncode == 0 or b"Permission denied" in done.stderr, done.stderr
        return done.stdout

    write_tree(fs.path, under("home/open", {"f": b"open"}) | {"mixed/a": b"a", "mixed/b": b"b"})
    (fs / "mixed/b").chmod(0o600)
    fold(fs, "open", fs / "home/open")
    fold(fs, "mixed", fs / "mixed")
    (fs / "mixed/b").unlink()
    fold(fs, "mixed", fs / "mixed")
    shutil.rmtree(fs / "home/open")

    assert nobody("cat", top / "open/v1/f") == b"open"
    assert b"open" in nobody("cat", top / ".packs/open/v1/0")
    assert nobody("cat", top / "mixed/v1/a", top / "mixed/v1/b") == b"a"
    # The second version is public, but its pack is the first one's.
    for name in ("v1/manifest", "v1/0", "v2/0"):
        assert (top / ".packs/mixed" / name).read_bytes()
        assert not nobody("cat", top / ".packs/mixed" / name)

    (fs / "home").chmod(0o700)
    wait_until(lambda: not nobody("cat", top / "open/v1/f"), "the source's directory to count")
    wait_until(lambda: not nobody("cat", top / ".packs/open/v1/0"), "the same for its packs")
    assert nobody("ls", top) == b"mixed\n"
    assert (top / "open/v1/f").read_bytes() == b"open"
