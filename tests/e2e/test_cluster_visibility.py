"""Promise 1 and locks, across nodes. A and B have different workers, over two masters and etcd."""

import contextlib
import ctypes
import errno
import fcntl
import os
import random
import struct
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import MIB, STRIPE, content, in_background, read_tree, stays, wait_until, write_tree
from support.locks import INCREMENT, either_kind, held_by_another, is_free

ROUNDS = 400
WATCH = """
import ctypes, os, sys
AT_FDCWD, AT_STATX_FORCE_SYNC, STATX_SIZE = -100, 0x2000, 0x200
statx, out = ctypes.CDLL(None).statx, ctypes.create_string_buffer(256)
while True:
    os.listdir(sys.argv[1])
    assert statx(AT_FDCWD, os.fsencode(sys.argv[2]), AT_STATX_FORCE_SYNC, STATX_SIZE, out) == 0
"""
# At the lowest priority, so that it is slow to take its answers.
MEDDLE = """
import os, sys
os.nice(19)
path, other_name = sys.argv[1], f"{sys.argv[1]}.{os.getpid()}"
while sys.argv[2] == "chmod":
    os.chmod(path, 0o644)
os.link(path, f"{other_name}.spare")  # The kernel's count may run one low, and must not reach 0.
while True:
    os.link(path, other_name)
    os.unlink(other_name)
"""


@pytest.fixture(scope="module")
def cluster(new_shared_cluster):
    cluster = new_shared_cluster().start(workers=2, masters=2, etcd=1)
    for name in ("data", "other"):
        (cluster.home / name).mkdir()
        # Nothing is uploaded, so no change can travel by way of the origin.
        cluster.link(f"/{name}", cluster.home / name, "--upload-delay", "1h")
    for worker in cluster.workers:
        cluster.mount(worker)
    cluster.mount(None)
    return cluster


@pytest.fixture
def a(cluster):
    directory = cluster.mounts[0] / "data" / uuid.uuid4().hex
    directory.mkdir()
    return directory


@pytest.fixture
def b(cluster, a):
    return cluster.mounts[1] / "data" / a.name


@pytest.fixture
def diskless(cluster, a):
    return cluster.mounts[2] / "data" / a.name


def test_b_sees_each_change_once_it_returns_on_a(a, b):
    assert os.listdir(b) == []
    (a / "f").write_bytes(b"closed")
    assert (b / "f").read_bytes() == b"closed"

    with (a / "f").open("ab", buffering=0) as file:
        file.write(b" and synced")
        os.fsync(file.fileno())
        assert (b / "f").read_bytes() == b"closed and synced"

    (a / "d").mkdir()
    assert os.listdir(b / "d") == []
    (a / "f").rename(a / "d/g")
    assert read_tree(b) == {"d/g": b"closed and synced"}

    (a / "d").rename(a / "moved")
    with pytest.raises(FileNotFoundError):
        (b / "d/g").read_bytes()
    (a / "moved/g").unlink()
    assert read_tree(b) == {}


def test_a_name_that_b_found_missing_is_found_once_a_creates_it(a, b):
    for round_ in range(20):
        assert not (b / f"done-{round_}").exists()
        (a / f"done-{round_}").write_bytes(b"finished")
        assert (b / f"done-{round_}").read_bytes() == b"finished"


@pytest.mark.parametrize("size", [100, STRIPE + MIB])
def test_each_open_sees_the_latest_rewrite_whichever_node_made_it(a, b, diskless, size):
    nodes = [a, b, diskless]
    for version, length in enumerate([size, size, size + 7, size - 7]):
        data = content(length, version)
        (nodes[version % 3] / "model").write_bytes(data)
        for node in nodes:
            assert (node / "model").read_bytes() == data


def test_nodes_patch_one_file_in_turn(a, b, diskless):
    data = bytearray(content(STRIPE + MIB))
    (a / "f").write_bytes(data)
    for node, offset in [(b, 0), (diskless, STRIPE - 50), (a, len(data) - 10), (b, 40)]:
        patch = data[offset : offset + 96] = content(96, offset)
        with (node / "f").open("r+b") as file:
            file.seek(offset)
            file.write(patch)
    for node in (a, b, diskless):
        assert (node / "f").read_bytes() == bytes(data)


def test_a_cached_stat_on_b_catches_up_with_no_open(a, b):
    (a / "f").write_bytes(b"x")
    assert (b / "f").stat().st_size == 1
    (a / "f").write_bytes(b"x" * 1000)
    wait_until(lambda: (b / "f").stat().st_size == 1000, "the new size", timeout=10)


@contextlib.contextmanager
def running(count, script, *arguments):
    command = [sys.executable, "-I", "-S", "-c", script, *arguments]
    processes = [subprocess.Popen(command) for _ in range(count)]
    try:
        yield
        assert all(process.poll() is None for process in processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def watched(path, count=3):
    """Other processes keep listing its directory, and asking the mount for its size."""
    return running(count, WATCH, path.parent, path)


@pytest.mark.alone
@pytest.mark.parametrize("way", ["reopening", "locking"])
@pytest.mark.parametrize("call", ["chmod", "link"])
def test_a_call_on_b_that_races_a_write_on_a_does_not_cut_the_file_short(a, b, call, way):
    data = content(100 * ROUNDS)
    with (
        (a / "f").open("ab", buffering=0) as writer,
        (b / "f").open("rb", buffering=0) as kept,
        watched(b / "f", 1),
        running(2, MEDDLE, b / "f", call),
    ):
        for size in range(100, len(data), 100):
            writer.write(data[size - 100 : size])
            os.fsync(writer.fileno())
            with contextlib.ExitStack() as afterwards:
                if way == "reopening":
                    reader = afterwards.enter_context((b / "f").open("rb", buffering=0))
                else:
                    reader = kept
                    fcntl.flock(reader, fcntl.LOCK_SH)
                    afterwards.callback(fcntl.flock, reader, fcntl.LOCK_UN)
                for _ in range(20):
                    assert os.pread(reader.fileno(), MIB, 0) == data[:size]


@pytest.mark.alone
def test_b_finds_the_end_that_a_left_while_others_watch_the_file(a, b):
    chance = random.Random(1)
    (a / "f").touch()
    with watched(b / "f"):
        for version in range(ROUNDS):
            data = content(chance.randrange(1, 20_000), version)
            (a / "f").write_bytes(data)
            file = os.open(b / "f", os.O_RDONLY)
            try:
                # With no fstat, which would give the kernel another chance.
                assert os.read(file, MIB) == data
            finally:
                os.close(file)


@pytest.mark.alone
@pytest.mark.parametrize("way", ["reopening", "locking"])
def test_nodes_that_append_in_turn_lose_no_line_while_others_watch_the_file(a, b, way):
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    lines = [b"%09d\n" % number for number in range(ROUNDS)]
    kept = [os.open(node / "log", flags) for node in (a, b)]
    with watched(b / "log"):
        for turn, line in enumerate(lines):
            if way == "reopening":
                file = os.open((a, b)[turn % 2] / "log", flags)
                os.write(file, line)
                os.close(file)
            else:
                fcntl.flock(kept[turn % 2], fcntl.LOCK_EX)
                os.write(kept[turn % 2], line)
                fcntl.flock(kept[turn % 2], fcntl.LOCK_UN)
    for file in kept:
        os.close(file)
    assert (a / "log").read_bytes().splitlines(keepends=True) == lines


def kernels_size(file):
    """Where the kernel takes the file to end, without its asking the mount."""
    empty_path, dont_sync, size_wanted, size_offset = 0x1000, 0x4000, 0x200, 40
    out = ctypes.create_string_buffer(256)
    assert (
        ctypes.CDLL(None).statx(file.fileno(), b"", empty_path | dont_sync, size_wanted, out) == 0
    )
    return struct.unpack_from("Q", out, size_offset)[0]


def test_a_lock_on_b_moves_the_kernels_end_to_where_a_left_it(a, b):
    data = content(20_000)
    (a / "f").touch()
    with (a / "f").open("ab", buffering=0) as writer, (b / "f").open("rb", buffering=0) as reader:
        for size in (1, 2, 4096, 4097, 20_000):
            writer.write(data[writer.tell() : size])
            os.fsync(writer.fileno())
            fcntl.flock(reader, fcntl.LOCK_SH)
            assert kernels_size(reader) == size
            assert os.pread(reader.fileno(), MIB, 0) == data[:size]
            fcntl.flock(reader, fcntl.LOCK_UN)


@pytest.mark.parametrize("watchers", [0, pytest.param(3, marks=pytest.mark.alone)])
def test_a_locked_read_on_b_finds_no_zeros_beyond_where_a_cut_the_file(a, b, watchers):
    chance = random.Random(1)
    (a / "f").touch()
    with (
        (a / "f").open("r+b", buffering=0) as writer,
        (b / "f").open("rb", buffering=0) as reader,
        watched(b / "f", watchers),
    ):
        for version in range(ROUNDS):
            data = content(10 if version % 2 else 5000, version)
            os.pwrite(writer.fileno(), data, 0)
            writer.truncate(len(data))
            os.fsync(writer.fileno())
            fcntl.flock(reader, fcntl.LOCK_SH)
            time.sleep(chance.uniform(0, 0.005))  # The mount may yet notify the kernel.
            assert os.pread(reader.fileno(), 100, 0) == data[:100]
            fcntl.flock(reader, fcntl.LOCK_UN)


def test_a_listing_begun_before_a_write_does_not_cut_the_file_short(a, b):
    # The kernel takes a listing in pieces, and the mount answers the later ones from memory.
    names = [f"{number:03}".ljust(255, "x") for number in range(200)]
    write_tree(a, dict.fromkeys(names, b""))
    for name in names[-20:]:
        with os.scandir(b) as listing:
            next(listing)
            (a / name).write_bytes(b"written")
            with (b / name).open("rb", buffering=0) as file:
                assert file.read(100) == b"written"
                rest = in_background(list, listing)
                while not rest.done():
                    assert os.pread(file.fileno(), 100, 0) == b"written"


def test_an_open_log_can_be_followed_on_both_nodes_and_never_shows_zeros(a, b):
    written = followed = b""

    def add_a_line_and_follow():
        nonlocal written, followed
        line = b"%099d\n" % len(written)
        log.write(line)
        written += line
        assert near.read() == line
        followed += far.read()
        assert followed == written[: len(followed)]
        return len(followed)

    with (
        (a / "log").open("ab", buffering=0) as log,
        (a / "log").open("rb", buffering=0) as near,
        (b / "log").open("rb", buffering=0) as far,
    ):
        wait_until(lambda: add_a_line_and_follow() >= 3000, "B to see 30 lines")


def test_a_file_open_on_b_outlives_its_removal_on_a(a, b):
    data = content(2 * STRIPE)
    (a / "f").write_bytes(data)
    with (b / "f").open("rb", buffering=0) as file:
        (a / "f").unlink()
        stays(lambda: os.listdir(b) == [], "the removal", seconds=3)
        assert file.readall() == data


def test_nodes_that_race_an_exclusive_create_have_one_winner(a, b, diskless):
    racers = [a, b, diskless] * 2
    start = threading.Barrier(len(racers))

    def wins(path):
        start.wait(30)
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    with ThreadPoolExecutor(len(racers)) as pool:
        for round_ in range(15):
            assert sum(pool.map(wins, [node / f"lock-{round_}" for node in racers])) == 1


@either_kind
def test_eight_processes_on_two_nodes_lose_no_update_though_a_holder_is_killed(a, b, kind):
    (a / "counter").write_text("0")
    with held_by_another(a / "counter", kind, fcntl.LOCK_EX):
        assert not is_free(b / "counter", kind)
        command = [sys.executable, "-I", "-S", "-c", INCREMENT]
        runs = [in_background(subprocess.call, [*command, n / "counter", kind]) for n in [a, b] * 4]
        stays(lambda: (b / "counter").read_text() == "0", "the lock")
    assert [run.result(120) for run in runs] == [0] * 8
    assert (a / "counter").read_text() == (b / "counter").read_text() == "200"


def test_shared_locks_and_separate_ranges_do_not_conflict_across_nodes(a, b):
    (a / "f").write_bytes(bytes(100))
    with held_by_another(a / "f", "flock", fcntl.LOCK_SH):
        with held_by_another(b / "f", "flock", fcntl.LOCK_SH | fcntl.LOCK_NB):
            assert not is_free(b / "f", "flock")
    with held_by_another(a / "f", "lockf", fcntl.LOCK_EX, 50, 0):
        with held_by_another(b / "f", "lockf", fcntl.LOCK_EX | fcntl.LOCK_NB, 50, 50):
            assert not is_free(b / "f", "lockf")


def test_names_cannot_be_moved_or_linked_across_links_but_mv_copies(cluster, a, b):
    write_tree(a, {"d/f": b"data"})
    elsewhere = cluster.mounts[0] / "other" / a.name
    for attempt, source in [(os.rename, "d"), (os.rename, "d/f"), (os.link, "d/f")]:
        with pytest.raises(OSError, match=os.strerror(errno.EXDEV)):
            attempt(a / source, elsewhere)
    subprocess.run(["mv", a / "d", elsewhere], check=True)
    assert read_tree(b) == {}
    assert read_tree(cluster.mounts[1] / "other" / a.name) == {"f": b"data"}
