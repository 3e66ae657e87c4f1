"""Promise 7 between teams: A's key gets nothing of B's, through any door, cached or not."""

import contextlib
import functools
import os
import uuid

import pytest

from support import Bucket, content, wait_until
from support.datasets import fold
from support.doors import DOORS, RefusedError, WireDoor
from support.shelves import dataset_names, files_of, history, refusal, shelf, tar_of
from support.wire import CallError, Code, Connection, Method, decode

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


@pytest.fixture(scope="module")
def shelves(cluster, s3_server):
    """The bucket of /sets, where teams a and b each have a folded dataset and an imported one.

    `mixed` has a version from each team's directory.
    """
    bucket = Bucket(s3_server)
    for team in "ab":
        files = {"file": bytes_of(team)}
        bucket.put_many({f"{team}/files/file": files["file"], f"{team}/shard.tar": tar_of(files)})
    cluster.link("/sets", bucket.url, endpoint=bucket.endpoint)
    for team in "ab":
        key = cluster.add_key(f"maker-{team}", f"/sets/{team}")
        fold(cluster, f"{team}-folded", f"pcache:///sets/{team}/files", key=key)
        cluster.run("dataset", "import", f"{team}-tars", f"pcache:///sets/{team}", key=key)
        fold(cluster, "mixed", f"pcache:///sets/{team}/files")
    return bucket


def test_a_key_sees_and_changes_only_its_own_datasets(cluster, key_to, shelves):
    key = key_to("/sets/a")
    ours, theirs = ["a-folded", "a-tars"], ["b-folded", "b-tars", "mixed"]
    assert dataset_names(cluster, key=key) == ours
    assert dataset_names(cluster, key=key_to("/sets")) == ours + theirs
    assert dataset_names(cluster, key=key_to("/sets/a/files")) == ["a-folded"]
    for worker in (cluster.workers[0], None):
        fs = cluster.mount(worker, key=key)
        assert sorted(os.listdir(fs / ".datasets")) == ours
        for name in ours:
            assert files_of(fs, f"{name}@v1") == {"file": bytes_of("a")}
        for name in theirs:
            for path in (f"{name}/v1/file", f".packs/{name}/v1/manifest", name):
                with pytest.raises(FileNotFoundError):
                    (fs / ".datasets" / path).stat()

    before = shelves.all_keys()
    absent = refusal(cluster, "log", "absent", key=key)
    for name in theirs:
        for command in (["log"], ["verify"], ["rm", "--all"]):
            assert refusal(cluster, *command, name, key=key) == absent.replace("absent", name)
        assert refusal(cluster, "tag", name, "x", key=key) == absent.replace("absent", name)
        for verb in ("create", "import"):
            said = refusal(cluster, verb, name, "pcache:///sets/a", key=key)
            assert "does not reach" in said
            assert "/sets/b" not in said
    for command in (
        ("import", "taken", "pcache:///sets/b/shard.tar"),
        ("import", "taken", "pcache:///sets/a", "--packs", f"{shelves.url}/b"),
        ("import", "--recover", "pcache:///sets/a"),
    ):
        refusal(cluster, *command, key=key)

    reader = key_to("/sets/a", "--read-only")
    cluster.run("dataset", "verify", "a-tars", key=reader)
    for command in (
        ("tag", "a-tars", "x"),
        ("rm", "a-tars@v1"),
        ("import", "x", "pcache:///sets/a"),
    ):
        assert "read-only" in refusal(cluster, *command, key=reader)
    assert shelves.all_keys() == before

    cluster.run("dataset", "import", "a-tars", "pcache:///sets/a", key=key)
    cluster.run("dataset", "tag", "a-tars@v1", "mine", key=key)
    cluster.run("dataset", "rm", "a-tars@v2", key=key)
    assert history(cluster, "a-tars", key=key) == {1: ["mine"]}


def test_a_key_is_granted_only_objects_of_its_own_datasets(cluster, key_to, shelves):
    def blob(object_key):
        head = shelves.head(object_key)
        return {2: head["ContentLength"], 4: object_key.encode(), 5: head["ETag"][1:-1].encode()}

    def refused(method, request):
        with pytest.raises(CallError) as error:
            master.call(method, request)
        return error.value.code

    (our_pack,), (their_pack,) = (shelf(shelves, f"{team}-folded", ".tar") for team in "ab")
    with Connection(cluster.masters[0]) as master, Connection(cluster.workers[0]) as worker:
        master.log_in(key_to("/sets/a"))
        worker.log_in(key_to("/sets/a"))
        for name, own in ((b"a-folded", our_pack), (b"a-tars", "a/shard.tar")):
            granted = decode(master.call(Method.LOCATE_OBJECTS, {1: name, 2: blob(own)})[0], 1)
            assert worker.call(Method.READ_BLOB, {1: granted}, room=granted[2])[1] == shelves.get(
                own
            )
            for other in (their_pack, "b/shard.tar", "b/files/file"):
                assert refused(Method.LOCATE_OBJECTS, {1: name, 2: blob(other)}) == Code.STALE
                with pytest.raises(CallError, match="no grant"):
                    worker.call(Method.READ_BLOB, {1: granted | blob(other)}, room=500)

        way_out = {4: f".pcache/datasets/a-folded/data/../../../../{their_pack}".encode()}
        request = {1: b"a-folded", 2: blob(their_pack) | way_out}
        assert refused(Method.LOCATE_OBJECTS, request) == Code.STALE
        for method in (Method.GET_DATASET, Method.LIST_VERSIONS, Method.LOCATE_OBJECTS):
            assert refused(method, {1: b"b-folded"}) == Code.NOT_FOUND
        assert b"b-folded" not in master.call(Method.LIST_DATASETS, {})[0]
        for method in range(Method.TAG_VERSION, Method.FIND_LINK + 1):
            assert refused(method, {}) == Code.DENIED
