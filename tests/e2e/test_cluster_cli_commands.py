"""Links, keys, mounts and the commands on files, over one cluster that the tests share."""

import itertools
import json
import os

import pytest

from support import MIB, content, read_tree, wait_until, write_tree
from support.mount import run_pcache

_numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster(new_shared_cluster):
    return new_shared_cluster().start(workers=3)


@pytest.fixture(scope="module")
def fs(cluster):
    return cluster.mount(cluster.workers[0])


@pytest.fixture
def new_link(cluster):
    """Returns the name of a new link at the root, and the directory that is its origin."""

    def make(*flags, files=None):
        name = f"link{next(_numbers)}"
        origin = cluster.home / name
        origin.mkdir()
        write_tree(origin, files or {})
        cluster.link(f"/{name}", origin, *flags)
        return name, origin

    return make


def refused(cluster, *args, status=1, **options):
    done = cluster.run(*args, check=False, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr


def without_credentials(cluster, *args, **options):
    env = cluster.client_env()
    del env["PCACHE_SECRET"]
    return run_pcache(cluster.binary, *args, env=env | options.pop("variables", {}), **options)


def link_at(cluster, path):
    return next((link for link in cluster.json("link", "ls") if link["path"] == path), None)


# Links.


def test_a_link_is_added_changed_and_removed(cluster, fs, new_link):
    name, origin = new_link("--refresh", "5s", "--copies", "3", files={"a": b"kept"})
    link = link_at(cluster, f"/{name}")
    assert (link["url"], link["copies"], link["refresh_ns"]) == (f"file://{origin}", 3, 5 * 10**9)
    assert f"file://{origin}, 3 copies" in cluster.run("link", "ls").stdout

    changed = cluster.json("link", "set", fs / name, "--read-only", "--copies", "default")
    assert changed == link | {"read_only": True, "copies": 2}
    assert "read-only" in refused(cluster, "rm", f"pcache:///{name}/a")
    cluster.run("link", "set", f"/{name}", "--read-only=false", "--upload-delay", "1h")

    cluster.run("cp", f"pcache:///{name}/a", f"pcache:///{name}/b")
    assert "--force" in refused(cluster, "link", "rm", f"/{name}")
    cluster.run("link", "rm", f"/{name}", "--force")
    assert link_at(cluster, f"/{name}") is None
    assert read_tree(origin) == {"a": b"kept"}


def test_a_private_mode_outlasts_a_new_mask_or_owner(cluster, fs, new_link):
    name, origin = new_link("--umask", "077", files={"plain": b"records no mode"})
    os.close(os.open(fs / name / "created", os.O_CREAT, 0o600))
    (fs / name / "directory").mkdir(0o700)
    (fs / name / "changed").touch(0o644)
    (fs / name / "changed").chmod(0o600)
    fs.persist(path=name)

    def traits(link):
        found = {path.name: path.stat() for path in (fs / link).iterdir()}
        return {each: (stat.st_mode & 0o777, stat.st_uid) for each, stat in found.items()}

    me = os.getuid()
    private = {"created": (0o600, me), "changed": (0o600, me), "directory": (0o700, me)}
    expected = private | {"plain": (0o644, me + 1)}
    cluster.run("link", "set", f"/{name}", "--umask", "022", "--uid", me + 1)
    cluster.let_map_spread()
    cluster.link(f"/{name}-again", origin, "--uid", me + 1)
    assert traits(name) == expected
    assert traits(f"{name}-again") == expected


def test_a_link_records_the_endpoint_in_effect(cluster, bucket, s3_server):
    bucket.put("a", b"from the bucket")
    env = cluster.client_env() | {"AWS_ENDPOINT_URL": s3_server.endpoint}
    assert cluster.json("link", "add", "/s3", bucket.url, env=env)["endpoint"] == s3_server.endpoint
    assert cluster.run("cat", "pcache:///s3/a").stdout == "from the bucket"
    assert cluster.json("warm", "--list", "-", input=f"{bucket.url}/a\n")["files"] == 1

    complaint = refused(cluster, "link", "add", "/none", "s3://no-such-bucket", env=env)
    assert "no-such-bucket" in complaint
    assert link_at(cluster, "/none") is None
    cluster.run("link", "rm", "/s3")
    assert bucket.files() == {"a": b"from the bucket"}


def test_a_wrong_link_is_refused(cluster, new_link):
    name, origin = new_link()
    before = cluster.json("link", "ls")
    for args, status, complaint in [
        (["add", f"/{name}", origin], 1, "already linked"),
        (["add", f"/{name}/inner", origin], 2, "do not nest"),
        (["add", "/", origin], 2, "do not nest"),
        (["add", "relative", origin], 2, "write /relative"),
        (["add", f"file://{origin}", "/x"], 2, "is a URL, where a path"),
        (["add", "/x", "ftp://host"], 2, "ftp"),
        (["add", "/x", origin / "absent"], 1, "absent"),
        (["add", "/x", origin, "--copies", "0"], 2, "1 to 8"),
        (["add", "/x", origin, "--store", "http://127.0.0.1:1"], 2, "etcd://"),
        (["add", "/x", "s3://bucket", "--credentials", "AKIA:secret"], 2, "never a key"),
        (["set", f"/{name}"], 2, "say what to change"),
        (["set", "/x", "--read-only"], 1, "no link at /x"),
        (["rm", f"/{name}/inner"], 1, "no link at"),
    ]:
        assert complaint in refused(cluster, "link", *args, status=status)
    assert cluster.json("link", "ls") == before


# Keys.


def test_a_key_is_accepted_as_it_was_printed(cluster, new_link):
    name, _ = new_link()
    plain = cluster.run("key", "add", "plain", "--path", f"/{name}/new/dir").stdout
    document = cluster.run("key", "add", "json", "--path", f"/{name}/new", "--read-only", "--json")
    listed = {key["name"]: key for key in cluster.json("key", "ls")}
    assert listed["json"] | {"secret_key": "x"} == json.loads(document.stdout) | {"secret_key": "x"}
    assert plain.split(":")[1].strip() not in cluster.run("key", "ls").stdout

    url = f"pcache://{cluster.address}/{name}/new"
    key_file = cluster.private_file("json.key", document.stdout)
    as_plain = {"variables": {"PCACHE_KEY": plain}}
    without_credentials(cluster, "cp", key_file, f"{url}/dir/a", **as_plain)
    done = without_credentials(cluster, "cat", f"{url}/dir/a", "--key-file", key_file)
    assert done.stdout == document.stdout
    refused(cluster, "rm", f"{url}/dir/a", "--key-file", key_file)

    cluster.run("key", "rm", "plain")
    assert without_credentials(cluster, "ls", f"{url}/dir", **as_plain, check=False).returncode == 1
    assert "no key named plain" in refused(cluster, "key", "rm", "plain")
    assert "there is a key named json" in refused(cluster, "key", "add", "json", "--path", "/")
    assert "--path" in refused(cluster, "key", "add", "pathless", status=2)
    assert "name" in refused(cluster, "key", "add", "a b", "--path", "/", status=2)


def test_a_key_sees_only_its_part_of_the_cluster(cluster, new_link):
    name, origin = new_link(files={"a/mine": b"1", "b/theirs": b"2"})
    key = cluster.add_key("narrow", f"/{name}/a")
    status = cluster.json("status", key=key)
    assert status["key"] == {"name": "narrow", "path": f"/{name}/a", "read_only": False}
    assert [link["path"] for link in status["links"]] == [f"/{name}"]
    assert (status["errors"], status["pending"]["operations"]) == ([], 0)
    assert str(origin) not in json.dumps(status)
    assert [entry["name"] for entry in cluster.json("ls", key=key)] == ["mine"]
    cluster.run("persist", key=key)
    for args in [
        ["link", "add", "/x", origin],
        ["link", "rm", f"/{name}"],
        ["key", "add", "wide", "--path", "/"],
        ["key", "ls"],
        ["worker", "drain", cluster.workers[0].id],
        ["shutdown"],
    ]:
        assert "needs the cluster's secret" in refused(cluster, *args, key=key)


def test_a_keys_job_does_not_leave_its_path(cluster, fs, new_link):
    name, _ = new_link(files={"a/mine": content(MIB, 1), "b/theirs": content(MIB, 2)})
    key = cluster.add_key("jobs", f"/{name}/a")
    (fs / name / "a/file").symlink_to("../b/theirs")
    (fs / name / "a/directory").symlink_to("../b")
    (fs / name / "a/inner").symlink_to("mine")

    def cached():
        return cluster.json("stat", f"pcache:///{name}/b/theirs")[0]["cached_bytes"]

    assert cluster.json("warm", f"pcache:///{name}/a", key=key)["files"] == 2
    for verb in ("warm", "refresh"):
        for path in ("a/file", "a/directory", "a/directory/theirs", "a/../b"):
            refused(cluster, verb, f"pcache:///{name}/{path}", key=key)
    assert cached() == 0
    cluster.run("warm", f"pcache:///{name}/a/file")
    assert cached() == MIB
    cluster.run("evict", f"pcache:///{name}/a", key=key)
    assert cached() == MIB


def test_a_wrong_credential_or_address_is_refused(cluster):
    key = cluster.add_key("forged", "/")
    for variables, status, complaint in [
        ({}, 1, "needs a credential"),
        ({"PCACHE_SECRET": "not the cluster's secret"}, 1, "secret"),
        ({"PCACHE_KEY": f"{key.access_key}:{'0' * 40}"}, 1, "key"),
        ({"PCACHE_KEY": cluster.secret}, 2, "does not hold a key"),
        ({"PCACHE_SECRET": key.file.read_text()}, 2, "holds a key"),
        ({"PCACHE_SECRET_FILE": "/no/such/file"}, 1, "/no/such/file"),
    ]:
        args = ("status", "--cluster", cluster.address)
        done = without_credentials(cluster, *args, variables=variables, check=False)
        assert (done.returncode, complaint in done.stderr) == (status, True), done.stderr
        assert cluster.secret not in done.stderr
        assert key.secret_key not in done.stderr
    closed = f"127.0.0.1:{cluster.network.new_port()}"
    assert closed in refused(cluster, "status", masters=closed)
    assert "PCACHE_CLUSTER" in refused(cluster, "status", masters="127.0.0.1:port", status=2)
    assert "pcache://HOST:PORT/PATH" in refused(cluster, "ls", "pcache://:1/", status=2)
    assert "TLS" in refused(cluster, "status", "--tls")
    alone = next(worker for worker in cluster.workers if worker not in cluster.masters)
    assert "a worker where a master is needed" in refused(cluster, "status", masters=alone.address)


# Mounts.


def test_a_mount_says_which_worker_it_uses(cluster, new_link):
    name, origin = new_link("--upload-delay", "1h")
    mount = cluster.mount(None, f"/{name}", start=False)
    ids = [worker.id for worker in cluster.workers]
    for number, (flags, expected) in enumerate(
        [([], ids), (["--worker", cluster.workers[2].state], ids[2:]), (["--worker", "none"], [""])]
    ):
        said = cluster.run("mount", mount.source, mount, *flags).stdout
        status = json.loads(without_credentials(cluster, "status", mount, "--json").stdout)
        assert status["mount"]["worker"] in expected
        assert f"  worker {status['mount']['worker'] or 'none'}" in said
        assert status["mount"]["root"] == f"/{name}"
        (mount / str(number)).write_text("held")
        without_credentials(cluster, "umount", mount)
        assert not mount.mounted
        assert cluster.run("cat", f"pcache:///{name}/{number}").stdout == "held"
    assert read_tree(origin) == {}


def test_a_wrong_mount_is_refused_and_leaves_nothing(cluster, new_link):
    name, _ = new_link(files={"file": b""})
    mount = cluster.mount(None, start=False)
    for path, flags, status, complaint in [
        ("/absent", [], 1, "link ls"),
        (f"/{name}/file", [], 1, "not a directory"),
        ("/", ["--refresh", "1s"], 2, "link set PATH --refresh"),
        (f"/{name}", ["--write-through"], 2, f"link set /{name} --write-through"),
        ("/", ["--cache-size", "1G"], 2, "serve --roles worker"),
        ("/", ["--worker", cluster.home], 1, "no worker has run"),
        ("/", ["--worker", cluster.masters[0].state], 1, "is not a worker of the cluster"),
        ("/", ["--state", cluster.workers[0].state], 2, "name this one with --worker"),
    ]:
        args = ("mount", f"pcache://{cluster.address}{path}", mount, "--state", mount.state, *flags)
        assert complaint in refused(cluster, *args, status=status)
        assert not mount.mounted
        assert not mount.state.exists()


def test_read_only_and_write_through_are_not_ignored_as_variables(cluster, new_link):
    name, _ = new_link(files={"file": b"kept"})
    mount = cluster.mount(None, f"/{name}", start=False)
    args = ("mount", mount.source, mount, "--state", mount.state, "--worker", "none")
    done = cluster.run(*args, env=mount.env | {"PCACHE_WRITE_THROUGH": "1"}, check=False)
    assert "write-through is asked for" in done.stderr
    assert not mount.mounted

    cluster.run("link", "set", f"/{name}", "--write-through")
    mount.start("--write-through").umount()
    mount.env["PCACHE_READ_ONLY"] = "1"
    mount.start()
    with pytest.raises(OSError, match="Read-only"):
        (mount / "file").write_bytes(b"changed")
    assert (mount / "file").read_bytes() == b"kept"


def test_a_dead_mount_is_cleared(cluster):
    mount = cluster.mount(cluster.workers[1])
    mount.kill()
    assert "is not running" in refused(cluster, "ls", mount)
    mount.start().kill()
    cluster.run("umount", mount)
    assert not mount.mounted


# Files and jobs.


def test_paths_in_mounts_lead_to_their_cluster(cluster, fs, new_link, scratch):
    name, origin = new_link(files={"sub/a": b"one"})
    inner = cluster.mount(cluster.workers[1], f"/{name}/sub")

    def run(*args, **options):
        return without_credentials(cluster, *args, **options)

    assert run("cat", inner / "a").stdout == "one"
    assert json.loads(run("stat", inner / "a", "--json").stdout)[0]["path"] == f"/{name}/sub/a"
    assert run("du", cwd=inner).stdout.endswith(f"  {inner}\n")
    run("cp", "-r", inner, scratch)
    assert read_tree(scratch / inner.path.name) == {"a": b"one"}

    # The same file through two mounts.
    run("mv", inner / "a", fs / name / "sub/a", check=False)
    assert (inner / "a").read_text() == "one"
    for root in (inner, fs / name, fs, "pcache:///"):
        assert "will not remove" in refused(cluster, "rm", "-r", root)

    run("policy", "set", inner / "scratch", "--cache-only")
    assert f"/{name}/sub/scratch" in [
        each["path"] for each in cluster.json("policy", "ls") if each["cache_only"]
    ]
    run("mv", inner / "a", inner / "b")
    run("persist", inner)
    assert read_tree(origin) == {"sub/b": b"one"}
    run("policy", "rm", inner / "scratch")
    run("rm", inner / "b")
    assert "cold_read" in json.loads(run("bench", inner, "--size=2M", "--files=3", "--json").stdout)
    inner.umount()


def test_mv_across_links_copies_and_removes(cluster, fs, new_link):
    tree = {"a": content(MIB), "e/b": b"b"}
    first, source = new_link(files={f"d/{name}": data for name, data in tree.items()})
    second, destination = new_link()
    cluster.run("mv", f"pcache:///{first}/d", f"pcache:///{second}")
    assert os.listdir(fs / first) == []
    cluster.run("persist", fs / first, fs / second)
    assert (read_tree(source), read_tree(destination / "d")) == ({}, tree)
    assert "cannot be moved" in refused(cluster, "mv", fs / second, fs / first)


def test_jobs_place_as_many_replicas_as_asked(cluster, new_link):
    size = 4 * MIB
    name, origin = new_link(files={"model": content(size)})
    path = f"pcache:///{name}/model"

    def holders(before):
        used = cluster.counters("used_bytes")
        return sum(used[worker] - before[worker] >= size for worker in cluster.workers)

    cluster.run("persist")
    before = cluster.counters("used_bytes")
    for flags, expected in [([], 1), (["--replicas", "2"], 2), (["--everywhere"], 3)]:
        assert cluster.json("warm", path, *flags)["bytes"] == size
        assert holders(before) == expected
    cluster.run("evict", path)
    assert holders(before) == 0

    job = cluster.json("pin", path, "--everywhere", "--detach")
    assert cluster.json("job", "wait", job["id"])["state"] == "done"
    assert job["id"] in [each["id"] for each in cluster.json("job", "ls")]
    assert "already ended" in cluster.run("job", "cancel", job["id"]).stdout
    assert all(pinned >= size for pinned in cluster.counters("pinned_bytes").values())
    cluster.run("unpin", path)
    assert cluster.total("pinned_bytes") == 0
    cluster.run("pin", path)
    cluster.run("unpin", "--all")
    assert cluster.total("pinned_bytes") == 0

    (origin / "new").write_text("new")
    cluster.run("refresh", f"pcache:///{name}")
    assert [entry["name"] for entry in cluster.json("ls", f"pcache:///{name}")] == ["model", "new"]
    assert "not both" in refused(cluster, "warm", path, "--replicas=2", "--everywhere", status=2)
    assert "1 or more" in refused(cluster, "pin", path, "--replicas=0", status=2)


def test_status_describes_the_whole_cluster(cluster, fs, new_link):
    name, _ = new_link("--upload-delay", "1h")
    (fs / name / "waiting").write_bytes(content(MIB))
    status = wait_until(lambda: (found := fs.status())["cluster"]["leader"] and found, "a leader")
    assert status["errors"] == []
    assert status["mount"]["pid"] == fs.pid
    assert [(each["id"], each["leader"]) for each in status["masters"]] == [
        (cluster.masters[0].id, True)
    ]
    assert {each["id"] for each in status["workers"]} == {each.id for each in cluster.workers}
    assert sum(each["cache"]["dirty_bytes"] for each in status["workers"]) >= 2 * MIB
    [link] = [each for each in status["links"] if each["path"] == f"/{name}"]
    assert link["pending"]["bytes"] == MIB
    assert f"/{name}/waiting" in [item["path"] for item in status["pending"]["items"]]
    assert status["pending"]["items"] == cluster.status()["pending"]["items"]
    assert cluster.status("--store")["store"]["rows"] > 0

    assert "absent" in refused(cluster, "status", fs / name / "absent")
    text = cluster.run("status", fs).stdout
    for expected in ("single point of failure", "TLS off", "3 of 3 up", f"{fs}/{name}/waiting"):
        assert expected in text
    assert all(worker.id in cluster.run("worker", "ls").stdout for worker in cluster.workers)
