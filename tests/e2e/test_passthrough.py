"""Large cached files are read by the kernel itself where it can, and correctly either way."""

import contextlib
import ctypes
import errno
import mmap
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import KIB, MIB, content, in_background, stays, wait_until
from support.disks import bytes_written_by

MODEL = content(16 * MIB + 123, "model")


@pytest.fixture
def warm(mount, bucket):
    """Mounts a bucket whose `model` is wholly cached."""

    def make(*flags):
        bucket.put("model", MODEL)
        fs = mount(*flags)
        report = fs.status()["mount"]
        if not flags and not report["passthrough"]:
            pytest.skip(f"PASSTHROUGH IS NOT TESTED HERE: {report['passthrough_obstacle']}")
        fs.run("warm", fs / "model")
        return fs

    return make


@pytest.fixture(params=["", "--no-passthrough", "--verify always"])
def fs(request, warm):
    return warm(*request.param.split())


def passthrough_opens(fs):
    return fs.status()["mount"]["passthrough_opens"]


def wait_for_releases(fs):
    wait_until(lambda: fs.status()["mount"]["open_files"] == 0, "the kernel to release every file")


@contextlib.contextmanager
def frozen(fs):
    fs.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        fs.send_signal(signal.SIGCONT)


def test_reads_and_mappings_give_the_bytes(fs):
    with (fs / "model").open("rb", buffering=0) as file:
        for offset, length in [(5 * MIB + 1, 300 * KIB), (len(MODEL) - 9, 99), (len(MODEL), 1)]:
            assert os.pread(file.fileno(), length, offset) == MODEL[offset : offset + length]
        assert file.readall() == MODEL
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for access in [mmap.ACCESS_READ, mmap.ACCESS_COPY]:
            with mmap.mmap(file.fileno(), 0, access=access) as mapping:
                assert mapping[:] == MODEL
    report = fs.status()["mount"]
    assert report["passthrough_opens"] == (1 if report["passthrough"] else 0)
    assert report["passthrough"] != bool(report["passthrough_obstacle"])


def test_direct_reads_that_fit_a_pipe_are_not_copied_through_the_daemon(mount, bucket):
    model = content(40 * MIB, "spliced")
    bucket.put("model", model)
    fs = mount("--no-passthrough")
    fs.run("warm", fs / "model")
    before = bytes_written_by(fs.pid)
    with (fs / "model").open("rb", buffering=0) as file:
        assert b"".join(iter(lambda: file.read(512 * KIB), b"")) == model
    assert bytes_written_by(fs.pid) - before < len(model) / 10


def test_a_new_open_sees_each_change_made_while_a_reader_stays(fs):
    path = fs / "model"
    number = path.stat().st_ino
    with path.open("rb") as reader:
        with path.open("r+b") as writer:
            writer.write(b"patched")
        assert path.read_bytes() == b"patched" + MODEL[7:]
        os.truncate(path, 2 * MIB)
        assert (path.stat().st_size, path.stat().st_ino) == (2 * MIB, number)
        assert path.read_bytes() == b"patched" + MODEL[7 : 2 * MIB]
        snapshot = fs.status()["mount"]["passthrough"]
        assert reader.read() == (MODEL if snapshot else path.read_bytes())


def test_readers_and_a_writer_can_race_to_open(fs):
    def read():
        for _ in range(150):
            with (fs / "model").open("rb") as file:
                assert file.read(100) == MODEL[:100]

    def open_to_write():
        for _ in range(150):
            (fs / "model").open("r+b").close()

    with ThreadPoolExecutor(4) as pool:
        for task in [pool.submit(work) for work in (read, read, read, open_to_write)]:
            task.result()


def test_passthrough_reads_need_no_daemon(warm):
    fs = warm()
    with (fs / "model").open("rb") as first, (fs / "model").open("rb") as second, frozen(fs):
        for file in (first, second):
            assert in_background(os.pread, file.fileno(), 17 * MIB, 0).result(timeout=20) == MODEL


def test_only_large_cached_files_with_no_writer_pass_through(warm, bucket):
    bucket.put_many({"cold": MODEL, "small": b"x" * KIB})
    fs = warm()
    fs.run("warm", fs / "small")
    (fs / "small").read_bytes()
    (fs / "cold").open("rb").close()
    with (fs / "model").open("r+b"):
        (fs / "model").open("rb").close()
    assert passthrough_opens(fs) == 0

    (fs / "written").write_bytes(MODEL)
    wait_for_releases(fs)
    assert (fs / "model").read_bytes() == (fs / "written").read_bytes() == MODEL
    assert passthrough_opens(fs) == 2


def test_truncating_by_name_leaves_a_snapshot_alone(warm):
    fs = warm()
    with (fs / "model").open("rb") as reader:
        os.truncate(fs / "model", 5)
        assert (fs / "model").stat().st_size == 5
        assert os.fstat(reader.fileno()).st_size == len(MODEL)
        assert reader.read() == MODEL


def test_a_snapshot_can_be_reopened_to_read_but_not_to_write(warm):
    fs = warm()
    with (fs / "model").open("rb") as file:
        (fs / "model").unlink()
        with open(f"/proc/self/fd/{file.fileno()}", "rb") as reopened:
            assert reopened.read() == MODEL
        with pytest.raises(OSError) as caught:
            os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDWR)
        assert caught.value.errno == errno.ETXTBSY


def test_a_mapping_keeps_its_bytes_after_close_and_eviction(warm):
    fs = warm()
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    size = ctypes.c_size_t(len(MODEL))
    # Python's own mmap would keep a descriptor open.
    with (fs / "model").open("rb") as file:
        address = libc.mmap(
            None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), ctypes.c_long()
        )
    assert passthrough_opens(fs) == 1

    def intact_after_eviction():
        fs.run("evict", fs / "model")
        return ctypes.string_at(address, len(MODEL)) == MODEL

    stays(intact_after_eviction, "the mapping", seconds=0.5)
    assert libc.munmap(ctypes.c_void_p(address), size) == 0

    def cache_is_empty():
        fs.run("evict", fs / "model")
        return fs.status()["cache"]["used_bytes"] < MIB

    wait_until(cache_is_empty, "the cache file to be given back")
