"""flock and fcntl locks between processes."""

import fcntl
import os
import signal
import struct
import subprocess
import sys
import time

import pytest

from support import in_background, stays
from support.locks import INCREMENT, TRY_EXCLUSIVE, either_kind, held_by_another, is_free

FLOCK_STRUCT = "hhqqi4x"


@pytest.fixture
def path(mount):
    path = mount() / "file"
    path.write_text("0")
    return path


@either_kind
def test_eight_processes_lose_no_update(path, kind):
    command = [sys.executable, "-I", "-S", "-c", INCREMENT, path, kind]
    processes = [subprocess.Popen(command) for _ in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    assert path.read_text() == "200"


@either_kind
def test_a_killed_holder_frees_its_lock_for_a_waiter(path, kind):
    with held_by_another(path, kind, fcntl.LOCK_EX) as holder, path.open("r+") as file:
        waiter = in_background(getattr(fcntl, kind), file, fcntl.LOCK_EX)
        stays(lambda: not waiter.done(), "the wait", seconds=0.3)
        holder.kill()
        waiter.result(timeout=30)


@either_kind
def test_a_signal_ends_a_wait_and_leaves_no_lock(path, kind):
    def ring(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGUSR1, ring)
    try:
        with path.open("r+") as file:
            with held_by_another(path, kind, fcntl.LOCK_EX), pytest.raises(TimeoutError):
                in_background(lambda: (time.sleep(0.2), os.kill(os.getpid(), signal.SIGUSR1)))
                getattr(fcntl, kind)(file, fcntl.LOCK_EX)
            assert is_free(path, kind)
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_shared_locks_admit_each_other_and_the_two_kinds_are_independent(path):
    with held_by_another(path, "flock", fcntl.LOCK_SH), path.open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        with pytest.raises(BlockingIOError):
            fcntl.flock(file, TRY_EXCLUSIVE)
        fcntl.lockf(file, TRY_EXCLUSIVE)


def test_ranges_conflict_only_where_they_overlap_and_name_their_holder(path):
    with held_by_another(path, "lockf", fcntl.LOCK_EX, 10, 100) as holder, path.open("r+") as file:
        fcntl.lockf(file, TRY_EXCLUSIVE, 100, 0)
        fcntl.lockf(file, TRY_EXCLUSIVE, 0, 110)
        with pytest.raises(BlockingIOError):
            fcntl.lockf(file, TRY_EXCLUSIVE, 1, 109)
        answer = fcntl.fcntl(
            file, fcntl.F_GETLK, struct.pack(FLOCK_STRUCT, fcntl.F_RDLCK, 0, 0, 0, 0)
        )
        assert struct.unpack(FLOCK_STRUCT, answer) == (fcntl.F_WRLCK, 0, 100, 10, holder.pid)


def test_closing_any_descriptor_ends_fcntl_locks_but_not_flock(path):
    with path.open("r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        fcntl.flock(file, fcntl.LOCK_EX)
        assert not is_free(path, "lockf")
        path.read_text()
        assert is_free(path, "lockf")
        assert not is_free(path, "flock")


def test_a_lock_can_be_taken_again_straight_after_its_close(path):
    whole_file = struct.pack(FLOCK_STRUCT, fcntl.F_WRLCK, 0, 0, 0, 0)
    for _ in range(100):
        with path.open("rb") as file:
            fcntl.flock(file, TRY_EXCLUSIVE)
        with path.open("r+b") as file:
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, whole_file)


def test_a_crowd_of_waiters_does_not_stall_the_mount(path):
    def take_turn():
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)

    with held_by_another(path, "flock", fcntl.LOCK_EX):
        waiters = [in_background(take_turn) for _ in range(100)]
        stays(lambda: not any(waiter.done() for waiter in waiters), "the wait", seconds=0.3)
        path.with_name("other").write_text("still answering")
    for waiter in waiters:
        waiter.result(timeout=60)
