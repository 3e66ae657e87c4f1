"""The bytes of a file behave as on a local disk, whichever way they are written and read."""

import ctypes
import errno
import mmap
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import KIB, MIB, content

KEEP_SIZE, PUNCH_HOLE, COLLAPSE_RANGE, ZERO_RANGE = 0x01, 0x02, 0x08, 0x10


@pytest.fixture
def fs(mount):
    return mount()


def fallocate(file, mode, offset, length):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.fallocate(file.fileno(), mode, ctypes.c_int64(offset), ctypes.c_int64(length)) != 0:
        raise OSError(ctypes.get_errno(), "fallocate")


def drop_pages(path):
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.parametrize("seed", [1, 2])
def test_every_kind_of_handle_sees_the_others_edits_at_once(fs, bucket, seed):
    rng = random.Random(seed)
    path = fs / "file"
    expected = bytearray()
    with (
        path.open("w+b", buffering=0) as creator,
        open(os.open(path, os.O_WRONLY), "wb", buffering=0) as writer,
        path.open("r+b", buffering=0) as updater,
        path.open("ab", buffering=0) as appender,
        path.open("rb", buffering=0) as reader,
    ):
        for step in range(400):
            file = rng.choice([creator, writer, updater])
            offset = rng.randrange(300 * KIB)
            data = rng.randbytes(rng.choice([1, 100, 4 * KIB, 70 * KIB]))
            action = rng.choice(["write", "write", "append", "truncate", "punch", "map"])
            if action == "write":
                os.pwrite(file.fileno(), data, offset)
                expected.extend(bytes(max(0, offset - len(expected))))
                expected[offset : offset + len(data)] = data
            elif action == "append":
                appender.write(data)
                expected += data
            elif action == "truncate":
                file.truncate(offset)
                expected = expected[:offset].ljust(offset, b"\0")
            elif (room := min(len(data), len(expected) - offset)) <= 0:
                continue
            elif action == "punch":
                fallocate(file, PUNCH_HOLE | KEEP_SIZE, offset, len(data))
                expected[offset : offset + room] = bytes(room)
            else:
                with mmap.mmap(rng.choice([creator, updater]).fileno(), 0) as mapping:
                    mapping[offset : offset + room] = data[:room]
                expected[offset : offset + room] = data[:room]
            seen = os.pread(rng.choice([creator, updater, reader]).fileno(), len(expected) + 1, 0)
            assert seen == bytes(expected), f"after step {step}, a {action}"
    fs.persist()
    assert bucket.get("file") == bytes(expected)


def test_a_follower_of_a_growing_file_never_reads_zeros(fs):
    data = content(200 * KIB).replace(b"\0", b"x")
    with (fs / "log").open("wb", buffering=0) as log, ThreadPoolExecutor(1) as pool:

        def append():
            for offset in range(0, len(data), 100):
                log.write(data[offset : offset + 100])

        appending = pool.submit(append)
        seen = b""
        with (fs / "log").open("rb", buffering=0) as follower:
            while not appending.done():
                seen += follower.read(8 * KIB)
            seen += follower.readall()
        appending.result()
    assert seen == data


def test_appenders_do_not_overwrite_each_other(fs):
    def append(name):
        with (fs / "log").open("ab", buffering=0) as log:
            for number in range(100):
                log.write(f"{name} {number}\n".encode())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, "abcd"))
    lines = (fs / "log").read_text().splitlines()
    assert sorted(lines) == sorted(f"{name} {number}" for name in "abcd" for number in range(100))


def test_holes_read_as_zeros_take_no_blocks_and_can_be_skipped(fs):
    with (fs / "sparse").open("w+b", buffering=0) as file:
        fd = file.fileno()
        os.pwrite(fd, b"a" * MIB, 8 * MIB)
        file.truncate(32 * MIB)
        os.fsync(fd)
        assert os.pread(fd, 8, 8 * MIB - 4) == b"\0\0\0\0aaaa"
        assert os.fstat(fd).st_blocks * 512 == MIB
        assert os.lseek(fd, 0, os.SEEK_DATA) == 8 * MIB
        assert os.lseek(fd, 8 * MIB, os.SEEK_HOLE) == 9 * MIB
        for offset, whence in [(9 * MIB, os.SEEK_DATA), (32 * MIB, os.SEEK_HOLE)]:
            with pytest.raises(OSError) as caught:
                os.lseek(fd, offset, whence)
            assert caught.value.errno == errno.ENXIO


def test_fallocate_extends_zeroes_and_refuses_what_it_cannot_do(fs):
    with (fs / "file").open("w+b", buffering=0) as file:
        file.write(b"abcdefgh")
        fallocate(file, 0, 0, 4)
        fallocate(file, KEEP_SIZE, 0, MIB)
        fallocate(file, 0, 0, 10)
        assert os.pread(file.fileno(), 99, 0) == b"abcdefgh\0\0"
        fallocate(file, ZERO_RANGE, 6, 6)
        fallocate(file, PUNCH_HOLE | KEEP_SIZE, 1, 2)
        with pytest.raises(OSError) as caught:
            fallocate(file, COLLAPSE_RANGE, 0, 4 * KIB)
        assert caught.value.errno == errno.EOPNOTSUPP
    assert (fs.remount() / "file").read_bytes() == b"a\0\0def" + bytes(6)


def test_a_shared_mapping_can_write_after_its_file_is_closed(fs, bucket):
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    size = ctypes.c_size_t(64 * KIB)
    # Python's own mmap would keep a descriptor open.
    with (fs / "file").open("w+b") as file:
        file.truncate(size.value)
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        address = libc.mmap(None, size, protection, mmap.MAP_SHARED, file.fileno(), ctypes.c_long())
    ctypes.memmove(address + 5000, b"late", 4)
    assert libc.munmap(ctypes.c_void_p(address), size) == 0

    fs.umount()
    assert bucket.get("file") == (bytes(5000) + b"late").ljust(size.value, b"\0")


def test_sigterm_keeps_what_a_live_mapping_has_written(fs):
    file = (fs / "file").open("w+b", buffering=0)
    file.truncate(4 * KIB)
    mapping = mmap.mmap(file.fileno(), 0)
    mapping[:5] = b"dirty"
    fs.terminate()
    mapping.close()
    with pytest.raises(OSError):
        file.close()
    assert (fs.start() / "file").read_bytes()[:5] == b"dirty"


def test_an_unlinked_file_lives_while_it_is_open(fs, bucket):
    data = content(MIB)
    with (fs / "file").open("w+b", buffering=0) as file:
        file.write(data)
        (fs / "file").unlink()
        assert os.listdir(fs) == []
        file.write(b"more")
        os.fsync(file.fileno())
        os.fchmod(file.fileno(), 0o600)
        status = os.fstat(file.fileno())
        assert (status.st_nlink, status.st_size, status.st_mode & 0o777) == (0, MIB + 4, 0o600)
        with open(f"/proc/self/fd/{file.fileno()}", "rb") as reopened:
            assert reopened.read() == data + b"more"
    fs.persist()
    assert bucket.keys() == []


def test_o_direct_sendfile_and_copy_file_range_move_the_right_bytes(fs):
    data = content(3 * MIB)
    with mmap.mmap(-1, len(data)) as aligned:
        aligned[:] = data
        with open(os.open(fs / "a", os.O_CREAT | os.O_WRONLY | os.O_DIRECT), "wb", 0) as file:
            assert file.write(aligned) == len(data)
        aligned[:] = bytes(len(data))
        with open(os.open(fs / "a", os.O_RDONLY | os.O_DIRECT), "rb", 0) as file:
            assert file.readinto(aligned) == len(data)
        assert aligned[:] == data

    with (fs / "a").open("rb") as source, (fs / "b").open("wb") as target:
        assert os.sendfile(target.fileno(), source.fileno(), 0, MIB) == MIB
        assert os.copy_file_range(source.fileno(), target.fileno(), 2 * MIB, MIB) == 2 * MIB
    drop_pages(fs / "b")
    assert (fs / "b").read_bytes() == data


def test_a_program_runs_from_the_mount(fs):
    subprocess.run(["cp", "/bin/echo", fs / "echo"], check=True)
    assert subprocess.check_output([fs / "echo", "hello"]) == b"hello\n"
