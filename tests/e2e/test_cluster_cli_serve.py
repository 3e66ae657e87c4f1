"""`pcache serve`, and how commands find a cluster."""

import contextlib
import json
import re
import signal
import stat
import subprocess
import types

import pytest

from support import wait_until
from support.mount import detach, run_pcache
from support.netns import namespace_obstacle

_BANNER = re.compile(r"^Serving cluster (\S+) as (.+) ([0-9a-f]{16}) on (\S+)$", re.MULTILINE)
_SMALL = ("--listen", "127.0.0.1:0", "--memory", "256M")


@pytest.fixture
def serve(binary, env, scratch):
    """Starts `pcache serve` as a user would, with nothing but the flags given."""
    started = []

    def start(*flags, variables=None, wait=True):
        log = scratch / f"serve{len(started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [binary, "serve", *map(str, flags)],
                env=env | (variables or {}),
                stdout=output,
                stderr=output,
            )
        started.append(process)
        server = types.SimpleNamespace(process=process, log=log)
        if wait:
            wait_until(lambda: process.poll() is not None or _BANNER.search(log.read_text()))
            assert process.poll() is None, log.read_text()
            banner = _BANNER.search(log.read_text())
            server.cluster, server.roles, server.id, server.address = banner.groups()
        return server

    yield start
    for process in started:
        process.kill()
        process.wait()


def refused(pcache, *args, status, **options):
    done = pcache(*args, check=False, timeout=40, **options)
    assert done.returncode == status, done.stderr
    return done.stderr


def stop(server, number=signal.SIGTERM):
    server.process.send_signal(number)
    assert server.process.wait(30) == 0, server.log.read_text()


def test_a_first_server_makes_a_secret_and_keeps_its_cluster(serve, pcache, scratch):
    state, origin = scratch / "state", scratch / "origin"
    origin.mkdir()
    (origin / "a").write_text("hello")
    first = serve("--state", state, *_SMALL, "--cache-size", "64M")
    assert first.roles == "master and worker"
    assert f"{state / 'secret'} (new" in first.log.read_text()
    assert stat.S_IMODE((state / "secret").stat().st_mode) == 0o600
    secret = (state / "secret").read_text()
    assert secret.strip() not in first.log.read_text()
    pcache("link", "add", "/data", origin, "--cluster", state)
    stop(first, signal.SIGINT)

    again = serve("--state", state, *_SMALL, "--cache-size", "64M")
    assert (again.cluster, again.id) == (first.cluster, first.id)
    assert (state / "secret").read_text() == secret
    url = f"pcache://{again.address}/data/a"
    assert pcache("cat", url, "--secret-file", state / "secret").stdout == "hello"
    complaint = refused(pcache, "cat", url, status=1)
    assert "needs a credential" in complaint
    assert str(state / "secret") in complaint
    stop(again)


def test_commands_need_no_flags_beside_a_server(binary, env, scratch):
    """In namespaces of its own, where the usual port is free and no other test has a mount."""
    if obstacle := namespace_obstacle():
        pytest.skip(f"NOT RUN: namespaces need root, iproute2 and nftables: {obstacle}")
    (scratch / "origin").mkdir()
    (scratch / "mnt").mkdir()
    script = f"""
        findmnt -nlo TARGET -t fuse.pcache | xargs -r -n1 -d '\\n' umount -lc
        ip link set lo up
        {binary} serve --cache-size 64M >&2 &
        set -e
        {binary} link add /data origin >&2
        {binary} mount pcache:///data mnt >&2
        echo hello > mnt/a
        {binary} cat pcache:///data/a
        {binary} shutdown >&2
        wait $!
    """
    done = subprocess.run(
        [
            "unshare",
            "--mount",
            "--net",
            "--pid",
            "--kill-child",
            "--mount-proc",
            "bash",
            "-c",
            script,
        ],
        cwd=scratch,
        env=env,
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert (done.returncode, done.stdout) == (0, "hello\n"), done.stderr
    assert " on 127.0.0.1:7473\n" in done.stderr
    assert re.search(r"^  worker [0-9a-f]{16}", done.stderr, re.MULTILINE)
    assert (scratch / "origin/a").read_text() == "hello\n"


def test_the_readmes_commands_make_a_cluster_of_two_hosts(new_cluster, binary, scratch):
    cluster = new_cluster(namespaces=True)
    first, second = (cluster.network.add_host(name) for name in ("first", "second"))
    (scratch / "origin").mkdir()
    (scratch / "mnt").mkdir()
    env = {
        host.name: cluster.env | {"XDG_STATE_HOME": str(scratch / host.name)}
        for host in (first, second)
    }
    env["second"] |= {
        "PCACHE_CLUSTER": first.address,
        "PCACHE_SECRET_FILE": str(scratch / "first/pcache/server/secret"),
    }

    def run(host, *args):
        return run_pcache(binary, *args, env=env[host.name], launcher=host.launcher).stdout

    with contextlib.ExitStack() as cleanup:

        def serve_on(host, *flags):
            command = [*host.launcher, binary, "serve", "--cache-size", "64M", *flags]
            server = subprocess.Popen(
                command, env=env[host.name], stdout=subprocess.PIPE, text=True
            )
            cleanup.enter_context(server)
            cleanup.callback(server.kill)
            assert server.stdout.readline().endswith(f" on {host.address}:7473\n")

        serve_on(first, "--listen", "0.0.0.0")
        # Every test's mounts are in one table, so this one says which PCache it means.
        run(
            first,
            "link",
            "add",
            "/data",
            scratch / "origin",
            "--cluster",
            scratch / "first/pcache/server",
        )
        serve_on(second, "--roles", "worker")
        cleanup.callback(detach, scratch / "mnt")
        run(second, "mount", f"pcache://{first.address}/data", scratch / "mnt")
        (scratch / "mnt/a").write_text("hello")
        workers = json.loads(run(second, "worker", "ls", "--json"))
        assert [worker["cache"]["used_bytes"] > 0 for worker in workers] == [True, True]
        run(second, "shutdown")
    assert (scratch / "origin/a").read_text() == "hello"


def test_a_worker_is_configured_by_a_file_and_variables(serve, pcache, scratch):
    master = serve("--roles", "master", "--state", scratch / "master", *_SMALL)
    config = scratch / "pcache.toml"
    config.write_text(f"""
        [serve]
        roles = "worker"
        state = "worker"
        secret-file = "master/secret"
        cluster = "{master.address}"
        cache-size = "64M"
        lease-ttl = "5s"  # A master's setting, in a file that every node shares.
    """)
    variables = {"PCACHE_LISTEN": "127.0.0.1:0,127.0.0.2:0", "PCACHE_RACK": "r7"}
    worker = serve("--config", config, variables=variables)
    [report] = json.loads(pcache("worker", "ls", "--json", "--cluster", scratch / "master").stdout)
    assert (report["id"], report["rack"], report["state"]) == (worker.id, "r7", "up")
    assert [each.split(":")[0] for each in report["addresses"]] == ["127.0.0.1", "127.0.0.2"]

    complaint = refused(pcache, "link", "ls", "--cluster", scratch, status=2)
    assert "no PCache is mounted there" in complaint


def test_a_master_says_that_it_is_not_joining_the_cluster_in_a_variable(pcache, env, scratch):
    joining = env | {"PCACHE_CLUSTER": "127.0.0.1:1"}
    done = pcache("serve", "--state", scratch / "s", "--lease-ttl", "1ms", env=joining, check=False)
    assert "to join 127.0.0.1:1 instead, add --roles worker" in done.stderr


def test_a_list_in_a_file_is_refused_with_the_form_that_works(pcache, scratch):
    config = scratch / "pcache.toml"
    config.write_text('[serve]\nroles = ["master", "worker"]\n')
    assert "one text with commas" in refused(pcache, "serve", "--config", config, status=2)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--roles", "leader"], "expected master, worker"),
        (["--roles", ","], "expected master, worker"),
        (["--roles", "worker"], "give --cluster"),
        (["--roles", "worker", "--cluster", "127.0.0.1:1"], "needs the cluster's secret"),
        (["--roles", "worker", "--cluster", "127.0.0.1:http"], "--cluster"),
        (["--roles", "worker", "--store", "etcd://127.0.0.1:1"], "--store is for a master"),
        (["--roles", "master", "--cache-size", "1G"], "--cache-size is for a worker"),
        (["--cluster", "127.0.0.1:1"], "add --roles worker"),
        (["--store", "redis://127.0.0.1:1"], "etcd://"),
        (["--store", "etcd://"], "--store"),
        (["--listen", "127.0.0.1:99999"], "--listen"),
        (["--advertise", "127.0.0.1:7473"], "needs --listen"),
        (["--lease-ttl", "10ms"], "1s to 1h"),
        (["--etcd-user", "me"], "go together"),
        (["--etcd-ca", "/no/such/file"], "cannot read it"),
        (["--memory", "1M"], "too small"),
    ],
)
def test_a_wrong_setting_is_refused_and_leaves_nothing(pcache, scratch, flags, complaint):
    assert complaint in refused(pcache, "serve", "--state", scratch / "state", *flags, status=2)
    assert not (scratch / "state").exists()


def test_a_state_directory_is_one_servers_alone(serve, pcache, mount, scratch):
    state, origin = scratch / "state", scratch / "origin"
    origin.mkdir()
    server = serve("--state", state, *_SMALL, "--cache-size", "64M")
    complaint = refused(pcache, "serve", "--state", state, *_SMALL, status=1)
    assert f"in use by another server (pid {server.process.pid})" in complaint

    other = scratch / "other"
    complaint = refused(pcache, "serve", "--state", other, "--listen", server.address, status=1)
    assert server.address in complaint
    assert not other.exists()
    flags = ("--state", other, *_SMALL, "--cache-dir", state / "cache")
    assert "in use" in refused(pcache, "serve", *flags, status=1)
    stop(server)

    one_node = mount(source=origin)
    assert "needs a cluster" in refused(pcache, "link", "ls", "--cluster", one_node, status=1)
    one_node.umount()
    complaint = refused(pcache, "serve", "--state", one_node.state, *_SMALL, status=2)
    assert "belongs to a one-node PCache" in complaint
    try:
        complaint = refused(pcache, "mount", origin, one_node, "--state", state, status=2)
    finally:
        detach(one_node.path)
    assert "belongs to a cluster's server" in complaint


def test_a_worker_joins_only_its_own_cluster_with_its_secret(serve, pcache, scratch):
    secret = {"PCACHE_SECRET": "the same for both clusters"}
    ours, theirs = (
        serve("--roles", "master", "--state", scratch / name, *_SMALL, variables=secret)
        for name in ("ours", "theirs")
    )
    state, disk = scratch / "worker", scratch / "disk"
    flags = ("--roles", "worker", "--state", state, "--cache-size", "64M", "--memory", "256M")
    (scratch / "wrong").write_text("some other cluster's secret")
    (scratch / "right").write_text(secret["PCACHE_SECRET"] + "\r\n")

    def join(master, secret_file):
        words = ("--cluster", master.address, "--secret-file", scratch / secret_file)
        return refused(pcache, "serve", *flags, *words, status=1)

    assert "secret" in join(ours, "wrong")
    assert not state.exists()
    stop(serve(*flags, "--cluster", ours.address, "--cache-dir", disk, variables=secret))
    complaint = join(theirs, "right")
    assert ours.cluster in complaint
    assert theirs.cluster in complaint

    disk.rename(scratch / "unmounted")
    assert "mount its disk" in join(ours, "right")

    stop(ours)
    complaint = refused(pcache, "serve", "--state", scratch / "ours", *_SMALL, status=2)
    assert "give it again" in complaint


def test_a_worker_waits_for_its_master_and_can_be_stopped_meanwhile(serve, scratch):
    master = serve("--roles", "master", "--state", scratch / "master", *_SMALL)
    stop(master)
    flags = ("--roles", "worker", "--cluster", master.address, "--cache-size", "64M")
    flags += ("--secret-file", scratch / "master/secret")
    waiting = [serve(*flags, "--state", scratch / name, wait=False) for name in "ab"]
    wait_until(lambda: all("waiting for a master" in each.log.read_text() for each in waiting))
    stop(waiting[0])
    serve("--roles", "master", "--state", scratch / "master", "--listen", master.address)
    wait_until(lambda: _BANNER.search(waiting[1].log.read_text()), "the worker to join")
