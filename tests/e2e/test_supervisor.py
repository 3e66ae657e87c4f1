"""A mount outlives the crashes and upgrades of its daemon."""

import contextlib
import errno
import fcntl
import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import (
    KIB,
    MIB,
    content,
    in_background,
    read_afresh,
    read_tree,
    stays,
    wait_until,
    write_tree,
)
from support.datasets import fold, samples, under
from support.locks import either_kind, held_by_another, is_free

WORKLOADS = Path(__file__).parent / "programs/steady_jobs.py"
MODEL = content(24 * MIB, "model")
SMALL = samples(60)


@pytest.fixture
def binaries(binary, scratch):
    """Other files than the one that made the mount, as a package manager leaves."""
    return itertools.cycle([shutil.copy(binary, scratch / name) for name in ("one", "two")])


@pytest.fixture(params=["crash", "upgrade"])
def replace(request, binaries):
    return lambda fs: fs.crash() if request.param == "crash" else fs.upgrade(next(binaries))


@pytest.fixture(params=["one node", "cluster"])
def start(request, mount, serve, bucket):
    def make(*flags):
        if request.param == "one node":
            return mount(*flags, deadline=400)
        cluster = serve()
        return cluster.mount(cluster.workers[0], "/data", *flags)

    return make


@contextlib.contextmanager
def jobs(fs, *names):
    """Processes that use the mount and check every byte, until the block ends."""
    with contextlib.ExitStack() as cleanup:
        running = []
        for name in names:
            command = [sys.executable, "-I", WORKLOADS, name, fs.path]
            job = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            cleanup.callback(job.kill)
            assert job.stdout.readline() == b"started\n", name
            running.append(job)
        yield running
        for job in running:
            rounds, _ = job.communicate(timeout=60)
            assert job.returncode == 0, job.args
            assert int(rounds) > 1


@pytest.mark.parametrize("flags", [(), ("--no-passthrough",)], ids=["passthrough", "daemon"])
def test_fifty_crashes_and_upgrades_under_readers_and_writers(start, bucket, binaries, flags):
    bucket.put_many(under("small", SMALL) | {"model": MODEL})
    fs = start(*flags)
    fs.run("warm", fs / "model")
    dice = random.Random(7)
    with jobs(fs, "read", "map", "append", "overwrite", "names") as running:
        for _ in range(50):
            time.sleep(dice.random() * 0.2)
            if dice.random() < 0.6:
                fs.crash()
            else:
                fs.upgrade(next(binaries))
            assert [job.args for job in running if job.poll() is not None] == []
    assert fs.status()["mount"]["restarts"] == 50
    assert fs.status()["incidents"] == []
    written = {name: read_afresh(fs / name) for name in ("appended", "overwritten", "mapped")}
    fs.persist()
    assert {name: bucket.get(name) == data for name, data in written.items()} == dict.fromkeys(
        written, True
    )
    assert fs.json("meta", "check")["found"] == 0


def test_crashes_in_the_middle_of_a_takeover_lose_nothing(start):
    fs = start()
    supervisor = fs.status()["mount"]["supervisor_pid"]
    children = Path(f"/proc/{supervisor}/task/{supervisor}/children")
    dice = random.Random(3)

    def successors():
        return set(map(int, children.read_text().split())) - {fs.pid}

    with jobs(fs, "append", "overwrite", "names"):
        for _ in range(8):
            fs.send_signal(signal.SIGKILL)
            new = wait_until(successors, poll=0.001)
            victim = os.pidfd_open(new.pop())
            time.sleep(dice.random() * 0.04)
            signal.pidfd_send_signal(victim, signal.SIGKILL)
            os.close(victim)
            time.sleep(0.1)
            fs.follow_restart()
            time.sleep(0.1)


def test_a_daemon_killed_as_it_takes_its_first_large_writes_fails_none(mount):
    fs = mount(deadline=400)
    dice = random.Random(5)
    with jobs(fs, *["large"] * 4) as running:
        for _ in range(30):
            for job in running:
                job.send_signal(signal.SIGSTOP)
            time.sleep(0.03)
            fs.crash()
            for job in running:
                job.send_signal(signal.SIGCONT)
            time.sleep(dice.random() * 0.011)
            fs.crash()


def test_writes_that_were_never_closed_survive(start, replace, bucket):
    fs = start()
    data = content(3 * MIB + 17)
    with (fs / "open").open("wb", buffering=0) as file:
        for piece in (data[:100], data[100:MIB], data[MIB:]):
            file.write(piece)
            replace(fs)
    assert read_afresh(fs / "open") == data
    fs.persist()
    assert bucket.get("open") == data


def test_a_daemon_that_wrote_and_died_at_once_does_not_spoil_the_next_ones_files(start, replace):
    fs = start()
    files = {f"file{number}": content(9 * KIB, number) for number in range(6)}
    for name, data in files.items():
        (fs / name).write_bytes(data)
        replace(fs)
    assert {name: read_afresh(fs / name) for name in files} == files


def test_unlinked_and_replaced_files_stay_readable(start, replace, bucket):
    bucket.put("cold", content(MIB, "cold"))
    fs = start()
    (fs / "fresh").write_bytes(content(MIB, "fresh"))
    with (fs / "cold").open("rb") as cold, (fs / "fresh").open("r+b", buffering=0) as fresh:
        (fs / "cold").unlink()
        (fs / "other").write_bytes(b"other")
        (fs / "other").replace(fs / "fresh")
        replace(fs)
        fs.persist()
        replace(fs)
        os.pwrite(fresh.fileno(), b"!", 0)
        assert cold.read() == content(MIB, "cold")
        assert fresh.read() == b"!" + content(MIB, "fresh")[1:]
    assert read_tree(fs.path) == {"fresh": b"other"}


def test_a_handle_on_a_replaced_object_never_gets_another_versions_bytes(mount, replace, bucket):
    bucket.put("file", content(MIB, "first"))
    fs = mount("--no-passthrough")
    with (fs / "file").open("rb", buffering=0) as old:
        bucket.put("file", content(MIB, "second"))
        fs.run("refresh", fs)
        (fs / "file").write_bytes(content(MIB, "third"))
        replace(fs)
        with pytest.raises(OSError, match="Stale file handle"):
            old.read()


def test_an_upgrade_whose_caller_is_killed_leaves_the_mount_working(mount, binaries):
    fs = mount()
    fs.signal_supervisor(signal.SIGSTOP)
    with subprocess.Popen([next(binaries), *map(str, fs.command())], env=fs.env) as caller:
        time.sleep(1)
        caller.kill()
    fs.signal_supervisor(signal.SIGCONT)
    fs.follow_upgrade()
    stays(lambda: fs.mounted and fs.running)


@either_kind
def test_locks_are_kept_and_a_waiter_gets_its_turn(start, replace, kind):
    fs = start()
    (fs / "lock").touch()
    with (fs / "lock").open("r+b") as waiter:
        with held_by_another(fs / "lock", kind, fcntl.LOCK_EX):
            waiting = in_background(getattr(fcntl, kind), waiter, fcntl.LOCK_EX)
            stays(lambda: not waiting.done(), seconds=0.3)
            replace(fs)
            assert not is_free(fs / "lock", kind)
            stays(lambda: not waiting.done(), seconds=0.3)
        waiting.result(timeout=20)
        replace(fs)
        assert not is_free(fs / "lock", kind)
    wait_until(lambda: is_free(fs / "lock", kind), "the lock to go with its file")


def test_a_listing_that_is_under_way_shows_each_name_once(start, replace, bucket):
    names = [f"{number:04}" for number in range(1500)]
    fs = start()
    write_tree(fs / "many", dict.fromkeys(names, b""))
    with os.scandir(fs / "many") as entries:
        seen = [entry.name for entry in itertools.islice(entries, 10)]
        replace(fs)
        seen += [entry.name for entry in entries]
    assert sorted(seen) == names


def test_a_datasets_open_files_and_directories_carry_on(start, replace, bucket):
    bucket.put_many(under("source", SMALL))
    fs = start()
    fold(fs, "set", fs / "source")
    name, data = next(iter(SMALL.items()))
    version = fs / ".datasets/set/v1"
    directory = os.open(version, os.O_RDONLY)
    with (version / name).open("rb", buffering=0) as file:
        replace(fs)
        assert file.read() == data
    with open(os.open(name, os.O_RDONLY, dir_fd=directory), "rb") as file:
        assert file.read() == data
    os.close(directory)
    assert read_tree(version) == SMALL


def test_a_bind_mount_in_another_namespace_carries_on(mount, replace, scratch):
    if os.geteuid() != 0:
        pytest.skip("NOT RUN: a mount namespace needs root")
    fs = mount()
    write_tree(fs.path, {"volume/file": b"inside\n"})
    (scratch / "pod").mkdir()
    script = 'mount --bind "$0/volume" "$1"; umount -l "$0"; cd "$1"; echo in; read -r; cat file'
    command = ["unshare", "--mount", "bash", "-ec", script, fs.path, scratch / "pod"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as pod:
        assert pod.stdout.readline() == b"in\n"
        replace(fs)
        assert pod.communicate(b"\n", timeout=30)[0] == b"inside\n"


def test_what_another_node_changed_meanwhile_is_seen(serve):
    cluster = serve()
    a, b = (cluster.mount(worker, "/data") for worker in cluster.workers)
    write_tree(a.path, {"changed": b"old", "removed": b"old"})
    assert read_tree(a.path) == {"changed": b"old", "removed": b"old"}
    a.signal_supervisor(signal.SIGSTOP)
    a.send_signal(signal.SIGKILL)
    (b / "changed").write_bytes(b"new")
    (b / "removed").unlink()
    a.signal_supervisor(signal.SIGCONT)
    a.follow_restart()
    wait_until(lambda: (a / "changed").read_bytes() == b"new", "the new bytes", timeout=3)
    wait_until(lambda: not (a / "removed").exists(), "the name to go", timeout=3)


@pytest.mark.parametrize("then", ["write", "fsync", "close"])
def test_a_write_that_is_lost_with_the_daemon_fails_the_next_call(serve, then):
    # With no worker on its node, a mount holds a small write in its own memory.
    fs = serve().mount(None, "/data")
    descriptor = os.open(fs / "file", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, b"accepted")
    fs.crash()
    calls = {"write": lambda fd: os.write(fd, b"more"), "fsync": os.fsync, "close": os.close}
    with pytest.raises(OSError, match="Input/output") as failure:
        calls[then](descriptor)
    assert failure.value.errno == errno.EIO
    if then != "close":
        with contextlib.suppress(OSError):
            os.close(descriptor)
    assert "writes to 'file' were lost" in fs.log()
    (fs / "file").write_bytes(b"again")
    assert read_afresh(fs / "file") == b"again"


def test_an_upgrade_loses_nothing_even_with_no_worker(serve, binaries):
    fs = serve().mount(None, "/data")
    with (fs / "file").open("wb", buffering=0) as file:
        file.write(b"accepted")
        fs.upgrade(next(binaries))
    assert read_afresh(fs / "file") == b"accepted"


def test_an_upgrade_runs_the_new_binary_with_the_new_settings(mount, binaries):
    fs, newer = mount(), next(binaries)
    fs.upgrade(newer, "--cache-size", "300M")
    assert Path(f"/proc/{fs.pid}/exe").readlink() == Path(newer)
    assert fs.status()["cache"]["capacity_bytes"] == 300 * MIB
    (fs / "file").write_bytes(b"data")
    fs.umount()
    assert not fs.mounted


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--read-only", "an upgrade cannot make it one with --read-only"),
        ("--http=127.0.0.1:{}", "the mount goes on as it was"),
    ],
)
def test_an_upgrade_that_fails_leaves_the_mount_as_it_was(mount, binaries, flag, complaint):
    fs = mount()
    with (
        (fs / "file").open("wb", buffering=0) as file,
        socket.create_server(("127.0.0.1", 0)) as taken,
    ):
        file.write(b"before ")
        done = subprocess.run(
            [next(binaries), *map(str, fs.command(flag.format(taken.getsockname()[1])))],
            env=fs.env,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode != 0
        assert complaint in done.stderr
        file.write(b"after")
    if not fs.running:
        fs.follow_restart()
    assert read_afresh(fs / "file") == b"before after"


@pytest.mark.parametrize("foreground", [False, True])
def test_the_supervisor_stops_its_daemon_in_good_order(mount, bucket, foreground):
    fs = mount("--upload-delay", "1h", foreground=foreground)
    (fs / "late").write_bytes(b"late")
    fs.crash()
    fs.signal_supervisor(signal.SIGTERM)
    assert fs.wait_for_exit() == (0 if foreground else None)
    assert not fs.mounted
    assert bucket.get("late") == b"late"


def test_a_mount_goes_on_without_its_supervisor_and_doctor_says_so(mount):
    fs = mount()
    fs.signal_supervisor(signal.SIGKILL)
    (fs / "file").write_bytes(b"data")
    wait_until(lambda: "supervisor is gone" in fs.run("doctor", fs, check=False).stdout)
    fs.umount()
