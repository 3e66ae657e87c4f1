"""Promise 1, Visible. The mount is one client; each pcache command is another."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import MIB, content, wait_until


def cat(fs, name):
    """The file as the second client reads it, or None if it finds none."""
    done = fs.run("cat", fs / name, text=False, check=False)
    return done.stdout if done.returncode == 0 else None


@pytest.fixture
def fs(mount, bucket):
    bucket.put("old", b"from the bucket")
    # Nothing is uploaded, so no change can travel by way of the bucket.
    return mount("--upload-delay", "1h")


def test_another_client_sees_each_change_once_it_returns(fs, bucket):
    assert cat(fs, "a") is None
    (fs / "a").write_bytes(b"closed")
    assert cat(fs, "a") == b"closed"

    with (fs / "a").open("ab", buffering=0) as file:
        file.write(b" and synced")
        os.fsync(file.fileno())
        assert cat(fs, "a") == b"closed and synced"

    (fs / "d").mkdir()
    fs.run("stat", fs / "d")
    (fs / "a").rename(fs / "d/b")
    assert (cat(fs, "a"), cat(fs, "d/b")) == (None, b"closed and synced")

    (fs / "old").unlink()
    assert cat(fs, "old") is None
    assert bucket.keys() == ["old"]


def test_a_name_found_missing_is_found_once_another_client_creates_it(fs, scratch):
    (scratch / "local").write_bytes(b"finished")
    for round_ in range(5):
        done = fs / f"done-{round_}"
        assert not done.exists()
        fs.run("cp", scratch / "local", done)
        assert done.read_bytes() == b"finished"


@pytest.mark.parametrize("flags", [[], ["--no-passthrough"]], ids=["default", "no-passthrough"])
@pytest.mark.parametrize("size", [100, 8 * MIB])
def test_open_sees_what_another_client_wrote_despite_cached_pages(mount, scratch, flags, size):
    fs = mount(*flags)
    for version, length in enumerate([size, size, size + 7, size - 7]):
        data = content(length, version)
        (scratch / "local").write_bytes(data)
        fs.run("cp", scratch / "local", fs / "model")
        assert (fs / "model").read_bytes() == data


def test_open_and_opendir_see_another_clients_rename_and_removal(fs):
    assert (fs / "old").read_bytes() == b"from the bucket"
    assert os.listdir(fs) == ["old"]

    fs.run("mv", fs / "old", fs / "new")
    with pytest.raises(FileNotFoundError):
        (fs / "old").read_bytes()
    assert os.listdir(fs) == ["new"]
    assert (fs / "new").read_bytes() == b"from the bucket"

    fs.run("rm", fs / "new")
    with pytest.raises(FileNotFoundError):
        (fs / "new").read_bytes()
    assert os.listdir(fs) == []


def test_open_checks_the_whole_path_after_another_client_moves_a_directory(fs):
    (fs / "d/e").mkdir(parents=True)
    (fs / "d/e/f").write_bytes(b"x")
    assert (fs / "d/e/f").read_bytes() == b"x"

    fs.run("mv", fs / "d", fs / "moved")
    with pytest.raises(FileNotFoundError):
        (fs / "d/e/f").read_bytes()
    assert (fs / "moved/e/f").read_bytes() == b"x"


def test_a_cached_stat_catches_up_with_no_open(fs, scratch):
    assert (fs / "old").stat().st_size == len(b"from the bucket")
    (scratch / "local").write_bytes(b"x" * 1000)
    fs.run("cp", scratch / "local", fs / "old")
    wait_until(lambda: (fs / "old").stat().st_size == 1000, "the new size", timeout=10)


def test_an_open_log_can_be_followed_and_its_uploads_are_coalesced(mount, bucket, proxy):
    fs = mount()
    written = b""

    def add_a_line_and_follow():
        nonlocal written
        line = b"%099d\n" % len(written)
        log.write(line)
        written += line
        assert follower.read() == line
        assert (fs / "log").stat().st_size == len(written)
        seen = cat(fs, "log")
        assert seen == written[: len(seen)]
        return len(seen)

    with (fs / "log").open("ab", buffering=0) as log, (fs / "log").open("rb", 0) as follower:
        wait_until(lambda: add_a_line_and_follow() >= 2000, "the other client to see 20 lines")

    fs.persist()
    assert bucket.get("log") == written
    assert len(proxy.requests("put", key="log")) <= 3


def test_exclusive_creation_has_one_winner(fs):
    racers = 8
    start = threading.Barrier(racers)

    def wins(name):
        start.wait(30)
        try:
            (fs / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    with ThreadPoolExecutor(racers) as pool:
        for round_ in range(20):
            assert sum(pool.map(wins, [f"lock-{round_}"] * racers)) == 1
        assert sum(pool.map(wins, ["old"] * racers)) == 0
