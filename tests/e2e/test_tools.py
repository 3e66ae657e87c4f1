"""What training tools do to a file system."""

import contextlib
import fcntl
import mmap
import os
import shutil
import sqlite3
import subprocess
import zipfile

import pytest

from support import GIB, MIB, Response, content, read_afresh, read_tree, write_tree

UPLOADS = ("put", "copy", "create_upload")


@pytest.mark.parametrize("flags", [[], ["--no-passthrough"]], ids=["default", "no-passthrough"])
def test_a_model_is_replaced_under_a_process_that_maps_it(mount, bucket, flags):
    old, new = content(12 * MIB, "old"), content(12 * MIB, "new")
    bucket.put("model.safetensors", old)
    fs = mount(*flags)
    model = fs / "model.safetensors"
    fs.run("warm", model)
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
        assert mapping[:100] == old[:100]
        (fs / ".tmpX").write_bytes(new)
        (fs / ".tmpX").chmod(0o644)
        (fs / ".tmpX").rename(model)
        assert model.read_bytes() == new
        fs.persist()
        fs.run("evict", fs)
        assert mapping[:] == old
    assert bucket.files() == {"model.safetensors": new}


def test_a_name_that_lived_a_moment_costs_no_upload_or_copy(mount, bucket, proxy):
    bucket.put("model", b"old")
    fs = mount("--upload-delay", "10s")
    (fs / ".tmpX").write_bytes(b"new")
    (fs / ".tmpX").chmod(0o644)
    (fs / ".tmpX").rename(fs / "model")
    (fs / "scratch").write_bytes(b"gone")
    (fs / "scratch").unlink()
    fs.persist()
    uploads = [r.key for r in proxy.requests(*UPLOADS) if not r.key.startswith(".pcache/")]
    assert uploads == ["model"]
    assert proxy.requests("copy") == []


def test_a_header_is_patched_after_the_body(mount, bucket):
    body, header = content(100 * MIB), content(96, "header")
    fs = mount()
    with (fs / "data.h5").open("wb") as file:
        file.write(body)
        file.seek(0)
        file.write(header)
    expected = header + body[96:]
    assert (fs / "data.h5").read_bytes() == expected
    fs.persist()
    assert bucket.get("data.h5") == expected


def test_a_zip_archive_is_extended_in_place(mount, bucket):
    members = {f"part-{i}": content(MIB, i) for i in range(3)}
    fs = mount()
    for name, data in members.items():
        with zipfile.ZipFile(fs / "a.zip", "a") as archive:
            archive.writestr(name, data)
        fs.persist()
        fs.run("evict", fs)
    with zipfile.ZipFile(fs / "a.zip") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == members
    assert bucket.get("a.zip") == read_afresh(fs / "a.zip")


def test_appending_a_line_to_a_large_object_costs_about_the_line(mount, bucket, proxy):
    piece, line = content(64 * MIB), b"one more line\n"
    bucket.put("piece", piece)
    target = {"Bucket": bucket.name, "Key": "big"}
    target["UploadId"] = bucket.client.create_multipart_upload(**target)["UploadId"]
    parts = []
    for number in range(1, GIB // len(piece) + 1):
        copied = bucket.client.upload_part_copy(
            **target, PartNumber=number, CopySource=f"{bucket.name}/piece"
        )
        parts.append({"PartNumber": number, "ETag": copied["CopyPartResult"]["ETag"]})
    bucket.client.complete_multipart_upload(**target, MultipartUpload={"Parts": parts})

    fs = mount()
    with (fs / "big").open("ab") as file:
        file.write(line)
    assert proxy.bytes_downloaded() <= MIB
    assert fs.status()["cache"]["used_bytes"] <= 8 * MIB
    fs.persist()
    # S3 copies the old bytes itself, but no part may be smaller than 5 MiB.
    assert proxy.bytes_downloaded() + proxy.bytes_uploaded() <= GIB // 16

    tail = bucket.client.get_object(Bucket=bucket.name, Key="big", Range=f"bytes={GIB - MIB}-")
    assert tail["Body"].read() == piece[-MIB:] + line
    bucket.delete("big")


def test_copying_over_shrinking_and_growing_match_a_local_disk(mount, bucket, scratch):
    original = content(3 * MIB)
    local = scratch / "local"
    write_tree(local, {"over": original, "resized": original})
    (scratch / "source").write_bytes(b"shorter")
    bucket.put_many(read_tree(local))
    fs = mount()
    for root in (local, fs.path):
        shutil.copyfile(scratch / "source", root / "over")
        with (root / "resized").open("r+b") as file:
            file.truncate(MIB + 1)
            file.truncate(4 * MIB)
    assert read_tree(fs.path) == read_tree(local)
    fs.persist()
    assert bucket.files() == read_tree(local)


def test_opening_for_writing_and_closing_changes_nothing(mount, bucket, proxy):
    bucket.put("a", b"untouched")
    fs = mount()
    modified = (fs / "a").stat().st_mtime_ns
    for mode in ["r+b", "ab"]:
        (fs / "a").open(mode).close()
    fs.remount()
    assert (fs / "a").stat().st_mtime_ns == modified
    assert proxy.requests(method="PUT") == []


def test_the_hugging_face_cache_layout_survives_a_wiped_cache(mount):
    weights = content(2 * MIB)
    fs = mount()
    repository = fs / "hub/models--org--name"
    snapshot = repository / "snapshots/abc123"
    for directory in [repository / "blobs", snapshot, fs / "hub/.locks"]:
        directory.mkdir(parents=True)
    with (fs / "hub/.locks/f00d.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (repository / "blobs/f00d.incomplete").write_bytes(weights)
        (repository / "blobs/f00d.incomplete").rename(repository / "blobs/f00d")
        (snapshot / "model.safetensors").symlink_to("../../blobs/f00d")
    write_tree(repository, {"refs/main": b"abc123"})

    fs.remount(fresh_state=True)
    assert (snapshot / "model.safetensors").read_bytes() == weights
    assert fs.run("cat", snapshot / "model.safetensors", text=False).stdout == weights
    assert os.readlink(snapshot / "model.safetensors") == "../../blobs/f00d"
    with (fs / "hub/.locks/f00d.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_each_name_of_a_hard_link_is_an_object(mount, bucket):
    fs = mount()
    (fs / "ckpt-0.pth").write_bytes(b"zero")
    os.link(fs / "ckpt-0.pth", fs / "last.pth")
    fs.persist()
    assert bucket.files() == {"ckpt-0.pth": b"zero", "last.pth": b"zero"}

    fs.run("refresh", fs)
    fs.remount()
    with (fs / "last.pth").open("ab") as file:
        file.write(b" more")
    fs.persist()
    assert bucket.files() == {"ckpt-0.pth": b"zero more", "last.pth": b"zero more"}

    (fs / "ckpt-1.pth").write_bytes(b"one")
    (fs / "last.pth").unlink()
    os.link(fs / "ckpt-1.pth", fs / "last.pth")
    assert [(fs / f"ckpt-{i}.pth").stat().st_nlink for i in range(2)] == [1, 2]
    fs.persist()
    files = {"ckpt-0.pth": b"zero more", "ckpt-1.pth": b"one", "last.pth": b"one"}
    assert bucket.files() == read_tree(fs.path) == files


@pytest.mark.parametrize("tool", ["copy2", "cp -p"])
def test_a_preserving_copy_keeps_mode_and_time_with_one_upload(mount, proxy, scratch, tool):
    source, modified = scratch / "source", 1_500_000_000_123_456_789
    source.write_bytes(content(MIB))
    source.chmod(0o640)
    os.utime(source, ns=(modified, modified))
    fs = mount()
    if tool == "copy2":
        shutil.copy2(source, fs / "a")
    else:
        subprocess.run(["cp", "-p", source, fs / "a"], check=True)

    for fresh_state in (False, True):
        fs.remount(fresh_state=fresh_state)
        copied = (fs / "a").stat()
        assert (copied.st_mode & 0o7777, copied.st_mtime_ns) == (0o640, modified)
    (fs / "a").chmod(0o600)
    fs.persist()
    assert len(proxy.requests(*UPLOADS, key="a")) == 1


def test_a_terabyte_map_works_and_its_zeros_are_not_uploaded_unannounced(mount, bucket, proxy):
    size = 1024 * GIB
    records = {0: b"meta page", 40960: b"a key", size - 5: b"last!"}
    fs = mount("--upload-delay", "0s")
    with (fs / "data.mdb").open("w+b") as file:
        file.truncate(size)
        with mmap.mmap(file.fileno(), size) as mapping:
            for offset, record in records.items():
                mapping[offset : offset + len(record)] = record
            mapping.flush()

    refused = fs.run("persist", fs, "--timeout", "10s", check=False)
    assert refused.returncode == 1
    assert "--sparse" in refused.stdout + refused.stderr
    assert fs.status()["pending"]["withheld"] == 1
    assert proxy.requests(*UPLOADS, key="data.mdb") == []

    fs.kill()
    fs.start()
    with (fs / "data.mdb").open("rb") as file:
        for offset, record in records.items():
            assert os.pread(file.fileno(), len(record), offset) == record
    os.truncate(fs / "data.mdb", MIB)
    fs.persist()
    assert bucket.get("data.mdb") == (fs / "data.mdb").read_bytes()


def test_persist_sparse_uploads_a_withheld_file(mount, proxy):
    size = GIB + 64 * MIB
    # The server is spared the gigabyte: the proxy takes the parts, and counts them.
    proxy.on("upload_part").respond(lambda _: Response(headers={"etag": f'"{0:032}"'}))
    completion = proxy.on("complete_upload", key="sparse").hold()
    fs = mount()
    with (fs / "sparse").open("wb") as file:
        file.write(b"head")
        file.truncate(size)
    assert fs.run("persist", fs, "--timeout", "10s", check=False).returncode == 1
    assert proxy.bytes_uploaded("sparse") == 0

    fs.run("persist", fs, "--sparse", "--timeout", "1s", check=False)
    completion.wait(timeout=90)
    assert proxy.bytes_uploaded("sparse") == size


def test_git_and_sqlite_leave_sound_data_for_a_new_pcache(mount):
    fs = mount()

    def git(*args):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, "-C", fs / "repo", *args]
        return subprocess.run(command, env=fs.env, check=True, stdout=subprocess.PIPE).stdout

    write_tree(fs / "repo", {f"src/{i}.txt": content(1000, i) for i in range(20)})
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "First")
    git("gc", "-q")
    with contextlib.closing(sqlite3.connect(fs / "runs.db", isolation_level=None)) as database:
        database.execute("pragma journal_mode = wal")
        database.execute("create table runs (data)")
        database.executemany("insert into runs values (?)", [[content(5000, i)] for i in range(50)])

    fs.remount(fresh_state=True)
    git("fsck", "--strict")
    assert git("status", "--porcelain") == b""
    with contextlib.closing(sqlite3.connect(fs / "runs.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select count(*) from runs").fetchall() == [(50,)]
