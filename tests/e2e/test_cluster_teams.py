"""Promise 7 between teams: A's key gets nothing of B's, through any door, cached or not."""

import contextlib
import functools
import os
import uuid

import pytest

from support import Bucket, content, wait_until
from support.doors import DOORS, RefusedError, WireDoor
from support.wire import CallError, Code, Connection, Method

# B's directory in a link of its own, beside A's in one link, and with a name that starts like A's.
TEAM_B = ["/b/work", "/shared/b", "/shared/a2"]
# A's is a whole link, or part of one.
TEAM_A = ["/a", "/shared/a"]
STATES = ["cold", "cached", "dirty"]

every_door = pytest.mark.parametrize("door", DOORS, ids=lambda door: door.__name__)


def bytes_of(path):
    return content(500, path)


@pytest.fixture(scope="module")
def cluster(new_shared_cluster, s3_server):
    """Each team's directory has a file in each state, named after it."""
    cluster = new_shared_cluster().start(workers=2)
    for link in ("/a", "/b", "/shared"):
        bucket = Bucket(s3_server)
        for directory in (each for each in TEAM_A + TEAM_B if f"{each}/".startswith(f"{link}/")):
            for path in (f"{directory}/cold", f"{directory}/cached"):
                bucket.put(path.removeprefix(f"{link}/"), bytes_of(path))
        cluster.link(link, bucket.url, "--upload-delay", "1h", endpoint=bucket.endpoint)
    fs = cluster.mount(cluster.workers[0])
    for directory in TEAM_A + TEAM_B:
        (fs / f"{directory[1:]}/dirty").write_bytes(bytes_of(f"{directory}/dirty"))
        cluster.run("warm", f"pcache://{directory}/cached", "--everywhere")
    return cluster


@pytest.fixture(scope="module")
def key_to(cluster):
    return functools.cache(lambda path, *flags: cluster.add_key(uuid.uuid4().hex, path, *flags))


def assert_untouched(cluster, directory):
    for state in ("cached", "dirty"):
        path = f"{directory}/{state}"
        assert (cluster.mounts[0] / path[1:]).read_bytes() == bytes_of(path)
    assert sorted(os.listdir(cluster.mounts[0] / directory[1:])) == sorted(STATES)


@every_door
@pytest.mark.parametrize("ours", TEAM_A)
def test_a_key_has_all_of_its_own_and_nothing_of_anothers(cluster, key_to, door, ours):
    door = door(cluster, key_to(ours), f"{ours}/cached")
    for path in (f"{ours}/{state}" for state in STATES):
        assert door.has(path)
        assert door.read(path) == bytes_of(path)
    door.create(f"{ours}/new")
    door.remove(f"{ours}/new")

    for theirs in TEAM_B:
        with contextlib.suppress(RefusedError):
            assert not door.has(theirs)
        with pytest.raises(RefusedError):
            door.create(f"{theirs}/new")
        for path in (f"{theirs}/{state}" for state in STATES):
            for attempt in (door.read, door.has, door.remove):
                with pytest.raises(RefusedError):
                    attempt(path)
        assert_untouched(cluster, theirs)


@every_door
def test_a_read_only_key_changes_nothing(cluster, key_to, door):
    door = door(cluster, key_to("/shared/a", "--read-only"), "/shared/a/cached")
    assert door.read("/shared/a/dirty") == bytes_of("/shared/a/dirty")
    for attempt, name in [(door.create, "new"), (door.remove, "dirty")]:
        with pytest.raises(RefusedError):
            attempt(f"/shared/a/{name}")
    assert_untouched(cluster, "/shared/a")


def is_refused(attempt, *args):
    try:
        attempt(*args)
    except RefusedError:
        return True
    return False


@every_door
def test_a_removed_key_stops_working_where_it_is_in_use(cluster, door):
    key = cluster.add_key(uuid.uuid4().hex, "/a")
    door = door(cluster, key, "/a/cached")
    assert door.read("/a/cached") == bytes_of("/a/cached")
    cluster.run("key", "rm", key.name)
    wait_until(lambda: is_refused(door.read, "/a/cached"), "the key to be refused")
    assert is_refused(door.create, "/a/new")


def test_a_removed_keys_grants_are_refused_before_they_expire(cluster):
    key = cluster.add_key(uuid.uuid4().hex, "/a")
    door = WireDoor(cluster, key, "/a/cached")
    assert door.read_own_file_again(500) == bytes_of("/a/cached")
    cluster.run("key", "rm", key.name)
    wait_until(lambda: is_refused(door.read_own_file_again, 500), "the worker to refuse it")


def test_links_and_renames_do_not_lead_out_of_a_keys_path(cluster, key_to):
    fs = cluster.mount(cluster.workers[1], key=key_to("/shared/a")) / "shared"
    (fs / "a/way-out").symlink_to("../b")
    for attempt in (
        lambda: (fs / "a/way-out/cached").read_bytes(),
        lambda: os.link(fs / "b/dirty", fs / "a/taken"),
        lambda: os.rename(fs / "b", fs / "a/taken"),
        lambda: os.rename(fs / "a/way-out", fs / "planted"),
        lambda: os.rename(fs / "a", fs / "b"),
    ):
        with pytest.raises((PermissionError, FileNotFoundError)):
            attempt()
    for path in ("/shared/a/way-out/cached", "/shared/a/../b/cached", "/shared/a/../../b/work"):
        done = cluster.run("cat", f"pcache://{path}", key=key_to("/shared/a"), check=False)
        assert (done.returncode, done.stdout) == (1, "")
    (fs / "a/way-out").unlink()


def test_a_key_cannot_administer_or_learn_of_other_teams(cluster, key_to):
    key = key_to("/a")
    key_to("/b/work")
    for command in (
        ("key", "add", "wider", "--path", "/"),
        ("key", "ls"),
        ("link", "add", "/mine", f"file://{cluster.home / 'home'}"),
        ("link", "set", "/a", "--copies", 1),
        ("link", "rm", "/b", "--force"),
        ("worker", "drain", cluster.workers[0].id),
        ("evict", "pcache:///b/work"),
        ("warm", "pcache:///b/work"),
        ("policy", "set", "pcache:///b/work", "--cache-only"),
        ("shutdown",),
    ):
        assert cluster.run(*command, key=key, check=False).returncode == 1, command
    for command in (("status",), ("link", "ls"), ("job", "ls"), ("policy", "ls")):
        done = cluster.run(*command, "--json", key=key, check=False)
        for word in ('"/b', "/shared", "s3://"):
            assert word not in done.stdout + done.stderr, command

    for server in cluster.servers:
        methods = [Method.STOP_SERVER]
        if server in cluster.workers:
            methods += [Method.LIST_DIRTY, Method.RELEASE_BLOBS]
        with Connection(server) as connection:
            connection.log_in(key)
            for method in methods:
                with pytest.raises(CallError) as refusal:
                    connection.call(method, {})
                assert refusal.value.code == Code.DENIED
