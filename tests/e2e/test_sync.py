"""What `pcache sync` copies and deletes, between buckets, directories and one node's mount."""

import base64
import contextlib
import fcntl
import itertools
import json
import os
import pty
import shutil
import signal
import struct
import subprocess
import termios
import time

import boto3
import pytest
from botocore.config import Config

from support import KIB, MIB, Bucket, content, read_tree, wait_until, write_tree
from support.azurite import ACCOUNT, Azurite, Container
from support.datasets import under
from support.s3_server import REGION, S3Server
from support.sync import TREE, At, Sync, changes, put_in_parts, sync_words

OTHER_ACCESS_KEY, OTHER_SECRET_KEY = "other-cloud", "other-cloud-secret"


@pytest.fixture
def sync(binary, env):
    return Sync(binary, env)


@pytest.fixture
def dest(s3_server):
    return Bucket(s3_server)


@pytest.fixture
def local(scratch):
    write_tree(scratch / "local", TREE)
    return scratch / "local"


@pytest.fixture
def other_cloud(scratch):
    """A server with keys of its own, which can encrypt as KMS does."""
    settings = {
        "MINIO_ROOT_USER": OTHER_ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": OTHER_SECRET_KEY,
        "MINIO_KMS_SECRET_KEY": "test:" + base64.b64encode(content(32)).decode(),
    }
    (scratch / "cloud").mkdir()
    server = S3Server(scratch / "cloud", settings)
    server.client = boto3.client(
        "s3",
        endpoint_url=server.endpoint,
        aws_access_key_id=OTHER_ACCESS_KEY,
        aws_secret_access_key=OTHER_SECRET_KEY,
        region_name=REGION,
        config=Config(s3={"addressing_style": "path"}, proxies={}),
    )
    yield server
    server.stop()


def forget_memos(env):
    shutil.rmtree(f"{env['HOME']}/.cache/pcache/sync")


def test_two_clouds_each_with_its_own_credentials(sync, bucket, other_cloud, scratch):
    bucket.put_many(TREE)
    there = Bucket(other_cloud)
    keys = scratch / "keys"
    keys.write_text(
        f"[default]\naws_access_key_id={OTHER_ACCESS_KEY}\n"
        f"aws_secret_access_key={OTHER_SECRET_KEY}\n"
    )
    assert "the destination" in (complaint := sync.fails(bucket, there))
    assert "does not know the access key" in complaint

    report = sync(bucket, there, "--dest-credentials", f"file:{keys}", "--dest-region", REGION)
    assert (report["files"], report["bytes"]) == (len(TREE), sum(map(len, TREE.values())))
    assert there.files() == TREE

    # The ETags of these are no checksums, and must not be taken for signs of damage.
    secrets = {f"secret{n}": content(5000, n) for n in range(3)}
    for key, data in secrets.items():
        there.client.put_object(
            Bucket=there.name, Key=key, Body=data, ServerSideEncryption="aws:kms"
        )
    back = (there, bucket, "--source-credentials", f"file:{keys}", "--transfers", 1)
    assert sync(*back)["files"] == len(secrets)
    assert bucket.files() == TREE | secrets
    assert sync(*back)["files"] == 0


def test_s3_to_azure_and_back(sync, bucket, dest, scratch, env):
    bucket.put_many(files := TREE | {"_SUCCESS": b""})
    files["large"] = put_in_parts(bucket, "large", [content(5 * MIB, n) for n in range(2)])
    (scratch / "azure").mkdir()
    with contextlib.closing(Azurite(scratch / "azure")) as azure:
        container, keys = Container(azure), scratch / "keys"
        keys.write_text(f"AccountName={ACCOUNT};AccountKey={azure.key}\n")
        container.put("extra", b"extra")

        def flags(side):
            return f"--{side}-endpoint", azure.endpoint, f"--{side}-credentials", f"file:{keys}"

        assert sync(bucket, container.url, *flags("dest"), "--delete")["deleted"] == 1
        assert container.files() == files
        forget_memos(env)
        assert sync(bucket, container.url, *flags("dest"))["unchanged"] == len(files)
        sync(container.url, dest, *flags("source"))
        assert dest.files() == files


def test_every_kind_of_end(sync, local, s3_server, bucket, dest, mount, scratch, env):
    files = TREE | {"large": content(9 * MIB, "large")}
    write_tree(local, files)
    (local / "hollow").mkdir()
    (scratch / "origin").mkdir()
    fs = mount(source=scratch / "origin")
    stops = [local, bucket, dest, fs / "x", fs / "y/z", scratch / "1", scratch / "2", fs / "w"]
    stops += [At(Bucket(s3_server), prefix="again"), scratch / "3"]
    for source, to in itertools.pairwise(stops):
        assert sync(source, to)["files"] == len(files), to
        assert sync(source, to)["unchanged"] == len(files), to
    assert read_tree(scratch / "3") == files
    assert {path.name for path in (scratch / "3").iterdir()} == set(os.listdir(local))
    fs.persist()
    assert read_tree(scratch / "origin/y/z") == files

    forget_memos(env)
    for source, to in itertools.pairwise(stops):
        assert sync(source, to)["files"] == 0, to


def test_only_what_differs_is_copied(sync, bucket, dest, proxy):
    bucket.put_many(TREE)
    ends = At(bucket, proxy), At(dest, proxy)
    sync(*ends)
    proxy.forget()
    assert sync(*ends)["unchanged"] == len(TREE)
    assert {request.operation for request in proxy.requests()} == {"list"}

    bucket.put("top.txt", b"TOP")
    bucket.put("a/new", b"new")
    dest.put("a/b/two.bin", content(3000, "tampered with"))
    assert sync(*ends)["files"] == 3
    assert sorted(each.key for each in changes(proxy)) == ["a/b/two.bin", "a/new", "top.txt"]
    assert dest.files() == bucket.files()


def test_copies_are_recognised_without_reading_them(sync, local, dest, proxy, env):
    sync(local, At(dest, proxy))
    proxy.forget()
    assert sync(local, At(dest, proxy))["files"] == 0
    assert {request.operation for request in proxy.requests()} == {"list"}

    forget_memos(env)
    assert sync(local, At(dest, proxy))["files"] == 0
    assert {request.operation for request in proxy.requests()} == {"list", "head"}

    # An edit that sets the time back, so that the copy looks the newer.
    (local / "top.txt").write_bytes(b"TOP")
    os.utime(local / "top.txt", (1, 1))
    assert sync(local, dest, "--size-only")["files"] == 0
    assert sync(local, dest)["files"] == 1
    assert dest.get("top.txt") == b"TOP"


def test_what_another_tool_copied_is_compared_and_kept(sync, local, dest):
    dest.put_many(TREE | {"top.txt": b"TOP"})
    report = sync(local, dest, "--verbose")
    assert report["changes"] == [{"action": "copy", "path": "top.txt"}]
    assert dest.files() == TREE


def test_large_objects_are_split_and_keep_their_etags(sync, bucket, dest, proxy):
    files = {
        "even": put_in_parts(bucket, "even", [content(6 * MIB, n) for n in range(3)] + [b"end"]),
        "uneven": put_in_parts(bucket, "uneven", [content(n * MIB, n) for n in (6, 5, 6)]),
        "whole": content(17 * MIB + 1, "whole"),
    }
    bucket.put("whole", files["whole"])
    sync(At(bucket, proxy), At(dest, proxy))
    assert dest.files() == files
    assert dest.head("even")["ETag"] == bucket.head("even")["ETag"]
    for key in ("even", "whole"):
        assert len(proxy.requests("upload_part", key=key)) >= 3
        assert proxy.bytes_downloaded(key) == len(files[key])
    assert not dest.unfinished_uploads()


def test_a_directory_of_many_pages(sync, scratch, dest):
    files = {f"{n:04}": str(n).encode() for n in range(1100)}
    write_tree(scratch / "flat", files)
    assert sync(scratch / "flat", dest)["files"] == len(files)
    (scratch / "flat/1050").unlink()
    report = sync(scratch / "flat", dest, "--delete")
    assert (report["files"], report["deleted"], report["unchanged"]) == (0, 1, len(files) - 1)


@pytest.mark.parametrize(
    "flags, kept",
    [
        (["--include", "*.bin"], ["a/b/two.bin", "a/one.bin"]),
        (["--include", "a/*.bin", "--include", "/empty"], ["a/one.bin", "empty"]),
        (["--exclude", "b/"], ["a/one.bin", "empty", "top.txt"]),
        (["--include", "a", "--exclude", "a/**/*.txt"], ["a/b/two.bin", "a/one.bin"]),
    ],
)
def test_patterns(sync, local, scratch, flags, kept):
    sync(local, scratch / "out", *flags)
    assert read_tree(scratch / "out") == {key: TREE[key] for key in kept}


def test_delete_removes_extras_but_nothing_excluded(sync, local, dest, scratch):
    extras = {"old": b"1", "gone/deep/er": b"2", "a/b/old": b"3"}
    spared = {"keep.log": b"4", "logs/keep.log": b"5"}
    out = scratch / "out"
    write_tree(out, extras | spared)
    dest.put_many(extras | spared)
    for end, read in ((dest, dest.files), (out, lambda: read_tree(out))):
        assert sync(local, end)["deleted"] == 0
        assert read() == TREE | extras | spared
        sync(local, end, "--delete", "--exclude", "*.log")
        assert read() == TREE | spared
    assert not (out / "gone").exists()


def test_delete_in_a_pcache_spares_work_under_way(sync, local, mount, bucket):
    fs = mount()
    busy = {f"to/.pcache-upload-{'0' * 32}/part": b"a part"}
    write_tree(
        fs.path, {"to/gone/deep/file": b"x", "to/a/gone": b"x", "to/top.txt/in": b"x"} | busy
    )
    sync(local, fs / "to", "--delete")
    assert read_tree(fs.path) == under("to", TREE) | busy
    # A stat may lag another client by a second, and a listing never does.
    assert fs / "to/gone" not in list((fs / "to").iterdir())


def test_ends_that_overlap_out_of_sight_are_refused(sync, mount):
    fs = mount()
    write_tree(fs / "real", TREE)
    (fs / "alias").symlink_to("real/a")
    for ends in (("pcache:///alias", "pcache:///real"), (fs.path.parent, fs / "backup")):
        assert "overlap" in sync.fails(*ends, "--delete", "--cluster", fs, status=2)
    assert read_tree(fs / "real") == TREE


def test_a_file_and_a_directory_change_places(sync, local, scratch):
    out = scratch / "out"
    write_tree(out, {"a": b"a file", "top.txt/inside": b"a directory"})
    assert "--delete replaces" in sync.fails(local, out)
    assert (out / "a").read_bytes() == b"a file"
    sync(local, out, "--delete")
    assert read_tree(out) == TREE


def test_dry_run_lists_and_changes_nothing(sync, local, dest, scratch):
    dest.put_many({"top.txt": b"top", "old": b"old"})
    lines = sync.run(local, dest, "--delete", "--dry-run").stdout.splitlines()
    expected = [f"copy {key}" for key in TREE if key != "top.txt"] + ["delete old"]
    assert sorted(lines[:-1]) == sorted(expected)
    assert lines[-1].startswith("Would copy 4 files")
    assert dest.all_keys() == ["old", "top.txt"]

    assert sync(local, scratch / "new", "--dry-run")["files"] == len(TREE)
    assert not (scratch / "new").exists()


def test_check_reads_the_bytes_and_changes_nothing(sync, local, scratch):
    out = scratch / "out"
    sync(local, out)
    assert sync(local, out, "--check")["unchanged"] == len(TREE)

    # Rot, which leaves the size and the time as they were.
    times = (out / "top.txt").stat()
    (out / "top.txt").write_bytes(b"tOp")
    os.utime(out / "top.txt", ns=(times.st_atime_ns, times.st_mtime_ns))
    (out / "a/one.bin").unlink()
    (out / "extra").write_bytes(b"")
    before = read_tree(out)
    done = sync.run(local, out, "--check", "--delete", "--json", check=False)
    assert done.returncode == 1
    assert {each["path"]: each["error"] for each in json.loads(done.stdout)["failures"]} == {
        "top.txt": "differs",
        "a/one.bin": "is missing",
        "extra": "is only in the destination",
    }
    assert read_tree(out) == before


def test_links_are_reported_and_never_followed(sync, local, scratch):
    outside, out = scratch / "outside", scratch / "out"
    write_tree(outside, {"private": b"private"})
    (local / "link").symlink_to(outside)
    out.mkdir()
    write_tree(out, kept := {"link/kept": b"from before the source moved it"})
    (out / "a").symlink_to(outside)
    (out / "top.txt").symlink_to(outside / "private")
    done = sync.run(local, out, "--delete")
    assert "skipped link: symbolic links are not copied" in done.stderr
    assert read_tree(out) == TREE | kept
    assert read_tree(outside) == {"private": b"private"}


def test_names_are_bytes(sync, scratch, dest):
    files = {os.fsdecode(b"caf\xe9/new\nline\x1b[0m"): b"x"}
    write_tree(scratch / "in", files)
    assert "\x1b" not in sync.run(scratch / "in", dest, "--verbose").stdout
    sync(dest, scratch / "out")
    assert read_tree(scratch / "out") == files


def test_bwlimit_holds_and_progress_shows_on_a_terminal(binary, env, scratch, dest):
    write_tree(scratch / "in", {str(n): content(100 * KIB, n) for n in range(12)})
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    words = [binary, *sync_words(scratch / "in", dest), "--bwlimit", "600K/s"]
    start = time.monotonic()
    subprocess.run(words, env=env, stdout=theirs, stderr=theirs, check=True, timeout=60)
    assert time.monotonic() - start >= 2
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while more := terminal.read(4096):
            shown += more
    assert b"/12 files" in shown and b"/s" in shown and b" left" in shown
    assert b"Copied 12 files" in shown


def test_watch_keeps_up_and_outlasts_an_outage(sync, local, dest, proxy):
    flags = ("--watch", "--interval", "0.1s", "--delete", "--json")
    with sync.started(local, At(dest, proxy), *flags) as watch:
        assert json.loads(watch.stdout.readline())["files"] == len(TREE)
        proxy.down()
        (local / "top.txt").unlink()
        write_tree(local, {"new/file": b"new"})
        assert json.loads(watch.stdout.readline())["failed"] > 0
        proxy.up()
        wait_until(lambda: dest.files() == read_tree(local), "the changes")
        watch.send_signal(signal.SIGTERM)
        assert watch.wait(30) == 0


@pytest.mark.parametrize(
    "words, complaint",
    [
        ("IN IN", "overlap"),
        ("IN IN/a", "overlap"),
        ("s3://one/a s3://one", "overlap"),
        ("ftp://host/x OUT", "ftp://"),
        ("IN OUT --dest-endpoint http://127.0.0.1:1", "is for a bucket"),
        ("IN OUT --source-key-file x", "is for a cluster"),
        ("IN s3://one --dest-credentials AKIAKEY:hush", "never a key"),
        ("IN s3://one --dest-credentials lowercase:hush", "never a key"),
        ("IN s3://one --dest-endpoint http://me:hush@127.0.0.1:1", "holds no key"),
        ("IN OUT --bwlimit fast", "bytes a second"),
        ("IN OUT --bwlimit 0", "bytes a second"),
        ("IN OUT --transfers 0", "1 to 1024"),
        ("IN OUT --exclude ../x", "can match nothing"),
        ("IN OUT --marker a/b", "no '/'"),
        ("IN OUT --check --watch", "not both"),
        ("IN OUT --detach", "needs --job"),
        ("IN OUT --watch --interval 0", "more than no time"),
        ("IN", "expected SOURCE DEST"),
    ],
)
def test_misuse_is_refused_before_anything_is_done(pcache, local, scratch, words, complaint):
    places = {"IN": local, "IN/a": local / "a", "OUT": scratch / "out"}
    done = pcache("sync", *(places.get(word, word) for word in words.split()), check=False)
    assert done.returncode == 2
    assert complaint in done.stderr and "hush" not in done.stderr
    assert not (scratch / "out").exists()
