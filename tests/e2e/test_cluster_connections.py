"""Promise 7 on the wire: secrets, TLS, strangers and garbage."""

import contextlib
import re

import pytest

from support import KIB, MIB, Bucket, content, error_response, write_synced
from support.wire import Connection, Method, checksummed, frame, hello, prefix

TEXT = b"words that an onlooker could read"


def spellings(secret):
    return [secret.encode(), bytes.fromhex(secret)]


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_no_secret_crosses_the_wire_and_with_tls_no_name_or_data_does(new_cluster, bucket, tls):
    # On one host, clients would reach the workers by their Unix sockets.
    cluster = new_cluster(namespaces=True)
    relays = []
    for roles in ("master", "worker", "worker"):
        flags = ["--tls"] if tls and roles == "master" else []
        server = cluster.add_server(roles, *flags, start=False)
        relays.append(cluster.relay(server.address, record=True))
        server.flags += ["--advertise", relays[-1].address]
        if roles == "worker":
            server.flags += ["--cluster", relays[0].address]
        server.start()
    master = relays[0].address
    cluster.link("/data", bucket.url, endpoint=bucket.endpoint)
    key = cluster.add_key("team", "/data", masters=master)
    writer = cluster.mount(None, "/data", key=key, masters=master)
    write_synced(writer / "a-telling-name", TEXT)
    assert (cluster.mount(None, "/data", masters=master) / "a-telling-name").read_bytes() == TEXT

    assert all(any(relay.streams) for relay in relays)
    for secret in spellings(cluster.secret) + spellings(key.secret_key):
        assert not any(relay.saw(secret) for relay in relays)
    assert relays[0].saw(b"a-telling-name") != tls
    assert any(relay.saw(TEXT) for relay in relays) != tls
    for secret in (cluster.secret, key.secret_key, cluster.env["AWS_SECRET_ACCESS_KEY"]):
        assert not any(secret in each.log() for each in [*cluster.servers, *cluster.mounts])

    insisting = cluster.run("status", "--tls", check=False)
    assert (insisting.returncode == 0) if tls else ("TLS" in insisting.stderr)


def test_status_names_a_server_that_is_still_without_tls(new_cluster):
    cluster = new_cluster().start(workers=1)
    master, worker = cluster.servers
    assert "TLS off" in cluster.run("status").stdout
    master.stop()
    master.flags += ["--tls"]
    master.start()
    said = cluster.run("status").stdout
    assert "NOT EVERYWHERE" in said
    assert worker.address in said.splitlines()[0]
    assert not cluster.status()["cluster"]["tls"]

    worker.stop()
    worker.start()
    cluster.wait_for_state(worker, "up")
    assert cluster.status()["cluster"]["tls"]


def test_each_link_uses_its_own_credentials(new_cluster, s3_server, proxy):
    cluster = new_cluster()
    buckets = {team: Bucket(s3_server) for team in ("red", "blue")}
    profiles = "".join(
        f"[{team}]\naws_access_key_id = {team}\naws_secret_access_key = hush-{team}\n"
        for team in buckets
    )
    cluster.env["AWS_SHARED_CREDENTIALS_FILE"] = str(cluster.private_file("profiles", profiles))
    refused = []

    def admit_only_the_buckets_team(request, forward):
        team = re.search(r"Credential=([^/]+)/", request.headers["authorization"])[1]
        if team not in buckets or buckets[team].name not in request.target:
            refused.append(request.target)
            return error_response(403, "AccessDenied")
        request.sign()
        return forward(request)

    proxy.on().do(admit_only_the_buckets_team)
    cluster.start(workers=2)
    for team, bucket in buckets.items():
        bucket.put("old", team.encode())
        flags = ("--credentials", f"profile:{team}")
        cluster.link(f"/{team}", bucket.url, *flags, endpoint=proxy.endpoint)
    fs = cluster.mount(cluster.workers[0])
    for team in buckets:
        write_synced(fs / team / "new", (fs / team / "old").read_bytes())
    fs.persist()
    assert [bucket.get("new") for bucket in buckets.values()] == [b"red", b"blue"]
    assert refused == []
    said = [cluster.run("link", "ls", "--json").stdout, *(each.log() for each in cluster.servers)]
    assert not any("hush" in text for text in said)


@pytest.fixture(scope="module")
def cluster(new_shared_cluster):
    cluster = new_shared_cluster().start(workers=2)
    (cluster.home / "origin").mkdir()
    cluster.link("/data", cluster.home / "origin")
    cluster.mount(None, "/data")
    return cluster


GARBAGE = {
    "noise": content(64 * KIB),
    "http": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "another frame version": prefix(0, 0, 0, version=9),
    "a huge header": prefix(2**32 - 1, 0, 0),
    "a huge message": prefix(0, 4 * MIB + 1, 0),
    "a huge payload": prefix(0, 0, 16 * MIB + 1),
    "a malformed header": prefix(3, 0, 0) + checksummed(b"\xff\xff\xff"),
    "a wrong checksum": frame({1: Method.GET_MAP})[:-4] + b"oops",
}


@pytest.mark.parametrize("logged_in", [False, True], ids=["stranger", "member"])
def test_garbage_closes_its_connection_and_nothing_else(cluster, logged_in):
    garbage = GARBAGE if logged_in else GARBAGE | {"a call": frame({1: Method.STOP_SERVER})}
    for server in (cluster.masters[0], cluster.workers[0]):
        with Connection(server) as bystander:
            bystander.log_in()
            for data in garbage.values():
                with Connection(server) as connection:
                    if logged_in:
                        connection.log_in()
                    with contextlib.suppress(ConnectionError):
                        connection.socket.sendall(data)
                    # Any stranger is sent away in the end, whatever it said.
                    assert b"handshake took" not in connection.read_until_closed()
            bystander.call(Method.PING, {})
    write_synced(cluster.mounts[0] / "after", TEXT)
    assert [worker["state"] for worker in cluster.worker_list()] == ["up", "up"]


def test_strangers_that_connect_and_say_nothing_keep_nobody_out(cluster):
    with contextlib.ExitStack() as idle:
        for _ in range(400):
            idle.enter_context(Connection(cluster.masters[0])).socket.sendall(b"PC")
        assert cluster.status()["cluster"]["reachable"]


def test_an_incompatible_version_is_refused_by_name(cluster):
    with Connection(cluster.masters[0]) as connection:
        connection.call(Method.HANDSHAKE, hello(protocol=99, release=b"99.0.0"))
        assert b"PCache 99.0.0" in connection.read_until_closed()


def test_a_wrong_secret_or_key_is_refused(cluster):
    key = cluster.add_key("team", "/data")
    for variables in ({"PCACHE_SECRET": "x" * 64}, {"PCACHE_KEY": f"{key.access_key}:{'0' * 40}"}):
        env = cluster.client_env() | variables
        done = cluster.run("ls", "pcache:///data", env=env, check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert "not the secret" in done.stderr


def test_a_worker_of_another_cluster_is_refused_by_name_though_the_secret_is_the_same(
    cluster, new_cluster
):
    other = new_cluster()
    other.secret = cluster.secret
    other.secret_file.write_text(cluster.secret)
    worker = other.start(workers=1).workers[0]
    worker.stop()
    worker.flags += ["--cluster", cluster.address]
    worker.launch()
    assert worker.wait_for_exit() == 1
    for each in (cluster, other):
        assert each.status()["cluster"]["name"] in worker.log(this_run=True)
    assert len(cluster.worker_list()) == 2
