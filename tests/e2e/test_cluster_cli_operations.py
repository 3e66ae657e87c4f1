"""Draining, shutting down, `status` while parts are down, and scripts/cluster."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support import MIB, content, in_background, read_tree, stays, wait_until

_SCRIPT = Path(__file__).resolve().parents[2] / "scripts/cluster"


def refused(cluster, *args, status=1):
    done = cluster.run(*args, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr


def linked(cluster, *flags):
    origin = cluster.home / "origin"
    origin.mkdir()
    cluster.link("/data", origin, *flags)
    return origin


def test_draining_keeps_the_only_copy_and_spares_a_master(new_cluster):
    cluster = new_cluster()
    both = cluster.add_server("master,worker")
    alone, last = cluster.add_worker(), cluster.add_worker()
    linked(cluster, "--copies", "1")
    cluster.run("policy", "set", "pcache:///data", "--cache-only")
    files = {each.name: content(3 * MIB, each.name) for each in (both, alone)}
    for worker in (both, alone):
        mount = cluster.mount(worker, "/data")
        (mount / worker.name).write_bytes(files[worker.name])
        mount.umount()

    assert "no worker's id starts with 'xyz'" in refused(cluster, "worker", "drain", "xyz")
    cluster.run("worker", "drain", alone.id, "--detach")
    assert alone.report()["state"] in ("draining", "drained")
    cluster.run("worker", "drain", alone.id, "--undo")
    assert alone.report()["state"] == "up"

    cluster.run("worker", "drain", alone.id, "--detach")
    cluster.run("worker", "drain", alone.id[:10])
    assert alone.wait_for_exit() == 0
    cluster.run("worker", "drain", both.id)
    assert [worker["id"] for worker in cluster.worker_list()] == [last.id]
    assert read_tree(cluster.mount(last, "/data").path) == files
    assert both.running
    assert "the last worker" in refused(cluster, "worker", "drain", last.id)


def test_a_drain_says_when_it_would_leave_too_few_copies(new_cluster):
    cluster = new_cluster()
    staying, leaving = cluster.add_server("master,worker"), cluster.add_worker()
    linked(cluster, "--copies", "2")
    cluster.run("policy", "set", "pcache:///data", "--cache-only")
    fs = cluster.mount(staying, "/data")
    (fs / "f").write_bytes(content(MIB))

    complaint = refused(cluster, "worker", "drain", leaving.id, "--timeout", "8s")
    assert "pcache link set /data --copies 1" in complaint
    cluster.run("link", "set", "/data", "--copies", "1")
    cluster.run("worker", "drain", leaving.id)
    assert leaving.wait_for_exit() == 0
    assert (cluster.mount(staying, "/data") / "f").read_bytes() == content(MIB)


def test_status_and_drain_with_parts_down(new_cluster):
    cluster = new_cluster().start(workers=2)
    linked(cluster)
    kept, lost = cluster.workers
    mount = cluster.mount(kept)
    lost.kill()
    cluster.wait_for_state(lost, "down")
    text = cluster.run("status").stdout
    assert "1 of 2 up" in text
    assert any(lost.id in line and "DOWN" in line for line in text.splitlines())

    assert "--force" in refused(cluster, "worker", "drain", lost.id)
    assert len(cluster.worker_list()) == 2
    assert "lost" in cluster.run("worker", "drain", lost.id, "--force").stderr
    assert [worker["id"] for worker in cluster.worker_list()] == [kept.id]

    cluster.masters[0].pause()
    done = mount.run("status", "--json", check=False)
    status = json.loads(done.stdout)
    assert (done.returncode, status["cluster"]["reachable"]) == (1, False)
    assert status["mount"]["pid"] == mount.pid
    assert any(worker["id"] == kept.id and "cache" in worker for worker in status["workers"])
    mount.umount()
    assert kept.stop() == 0


def test_status_says_how_each_links_origin_behaves(serve, proxy):
    def drop_preconditions(request):
        request.headers.pop("if-match", None)
        request.headers.pop("if-none-match", None)

    proxy.on(method="PUT").rewrite_request(drop_preconditions)
    cluster = serve(workers=2)
    mount = cluster.mount(cluster.workers[0], "/data")
    (mount / "a").write_bytes(content(MIB))
    cluster.run("persist", "pcache:///data")
    origin = cluster.status()["links"][0]["origin"]
    assert origin["reachable"]
    assert origin["preconditions"] == "emulated"
    assert origin["bytes_written"] >= MIB
    assert "preconditions are emulated" in cluster.run("status").stdout

    proxy.down()
    (mount / "b").write_bytes(b"b")
    cluster.wait_for_status(lambda s: not s["links"][0]["origin"]["reachable"], "the outage")
    assert "ITS ORIGIN FAILED" in cluster.run("status").stdout
    proxy.up()


def test_shutdown_persists_everything_or_stops_nothing(new_cluster, bucket, proxy):
    cluster = new_cluster().start(workers=2)
    cluster.link("/data", bucket.url, "--upload-delay", "1h", endpoint=proxy.endpoint)
    mount = cluster.mount(cluster.workers[0], "/data")
    cluster.run("policy", "set", mount / "scratch", "--cache-only")
    (mount / "scratch").mkdir()
    (mount / "scratch/tmp").write_text("never uploaded")
    (mount / "closed").write_bytes(content(MIB))

    denial = proxy.on("put", key="closed").fail(403, "AccessDenied")
    complaint = refused(cluster, "shutdown", "--timeout", "2s")
    denial.wait()
    assert "not persisted: pcache:///data/closed" in complaint
    assert "still running" in complaint
    assert mount.running
    assert all(server.running for server in cluster.servers)

    proxy.clear()
    descriptor = os.open(mount / "open", os.O_WRONLY | os.O_CREAT)
    try:
        os.write(descriptor, b"still open")
        done = cluster.run("shutdown")
    finally:
        with pytest.raises(OSError, match="not connected"):
            os.close(descriptor)
    assert "pcache:///data/scratch is cache-only" in done.stderr
    assert bucket.files() == {"closed": content(MIB), "open": b"still open"}
    assert [server.wait_for_exit() for server in cluster.servers] == [0, 0, 0]
    mount.wait_for_exit()
    assert not mount.mounted

    cluster.start_all(cluster.servers)
    assert (mount.start() / "scratch/tmp").read_text() == "never uploaded"
    assert not cluster.status()["cluster"]["closing"]


def test_a_forced_shutdown_names_what_it_leaves_for_the_next_start(new_cluster, bucket, proxy):
    cluster = new_cluster()
    server = cluster.add_server("master,worker")
    cluster.link("/data", bucket.url, endpoint=proxy.endpoint)
    proxy.on("put", key="a").fail(403, "AccessDenied")
    cluster.run("cp", __file__, "pcache:///data/a")
    complaint = refused(cluster, "shutdown", "--timeout", "1s", "--force")
    assert "not persisted: pcache:///data/a" in complaint
    assert server.wait_for_exit() == 0

    proxy.clear()
    server.start()
    cluster.run("persist")
    assert bucket.files() == {"a": Path(__file__).read_bytes()}


def test_shutdown_waits_for_a_slow_mount_to_commit(new_cluster):
    cluster = new_cluster().start(workers=2, master_flags=("--lease-ttl", "60s"))
    origin = linked(cluster)
    mount = cluster.mount(cluster.workers[0], "/data")
    # A child of this process would close the file, and so commit it.
    with subprocess.Popen(
        ["sh", "-c", 'exec > "$0"; printf "last words"; echo >&2; read -r _', mount / "log"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as writer:
        writer.stderr.readline()
        mount.send_signal(signal.SIGSTOP)
        shutdown = in_background(cluster.run, "shutdown")
        try:
            stays(lambda: all(each.running for each in cluster.servers), "the servers", 7)
        finally:
            mount.send_signal(signal.SIGCONT)
        shutdown.result(90)
    mount.wait_for_exit()
    assert [server.wait_for_exit() for server in cluster.servers] == [0, 0, 0]
    assert read_tree(origin) == {"log": b"last words"}


def test_shutdown_fails_after_a_conflict(serve, bucket):
    cluster = serve("--upload-delay", "1h", workers=1)
    mount = cluster.mount(None, "/data")
    (mount / "a").write_bytes(b"ours")
    bucket.put("a", b"theirs")
    assert "conflict: " in refused(cluster, "shutdown")
    mount.wait_for_exit()
    assert [server.wait_for_exit() for server in cluster.servers] == [0, 0]


def test_a_forced_shutdown_ends_with_no_worker_to_upload(new_cluster):
    cluster = new_cluster().start(workers=1)
    linked(cluster)
    mount = cluster.mount(None, "/data")
    cluster.workers[0].stop()
    (mount / "directory").mkdir()
    assert "not persisted: " in refused(cluster, "shutdown", "--force")
    mount.wait_for_exit()
    assert cluster.masters[0].wait_for_exit() == 0


def test_a_secure_cluster_over_etcd_reports_itself_and_shuts_down(new_cluster):
    cluster = new_cluster()
    cluster.etcd = cluster.add_etcd(secure=True)
    cluster.add_server("master,worker", "--tls")
    cluster.add_master("--tls")
    origin = linked(cluster)
    cluster.leader()
    status = cluster.status("--tls")
    assert status["cluster"]["tls"]
    assert sorted(master["leader"] for master in status["masters"]) == [False, True]
    [store] = status["stores"]
    assert 0 < store["used_bytes"] < store["quota_bytes"]
    assert "single point of failure" not in cluster.run("status").stdout

    stranger = cluster.add_master(start=False)
    words = list(map(str, stranger.command()[1:]))
    words[words.index("--secret-file") + 1] = cluster.private_file("other", "another secret")
    assert "has another secret" in refused(cluster, *words)
    cluster.servers.remove(stranger)

    cluster.run("cp", __file__, "pcache:///data/a")
    cluster.run("shutdown")
    assert [server.wait_for_exit() for server in cluster.servers] == [0, 0]
    assert read_tree(origin) == {"a": Path(__file__).read_bytes()}


@pytest.fixture
def script_env(binary, env, scratch):
    (scratch / "tmp").mkdir()
    yield env | {"PCACHE_BIN": str(binary), "TMPDIR": str(scratch / "tmp")}
    assert not list((scratch / "tmp").iterdir())
    assert str(scratch) not in Path("/proc/self/mounts").read_text()


@pytest.mark.parametrize(("flags", "masters"), [([], 1), (["--etcd", "--workers", "1"], 2)])
def test_the_script_runs_a_command_against_a_cluster(script_env, flags, masters):
    command = 'echo hi > "$MOUNT1/data/a"; cat "$MOUNT2/data/a"; pcache status --json; exit 7'
    done = subprocess.run(
        [_SCRIPT, *flags, "--", "sh", "-c", command],
        env=script_env,
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert done.returncode == 7, done.stderr
    assert len(done.stdout.splitlines()) == 2, done.stderr
    greeting, status = done.stdout.splitlines()
    assert (greeting, len(json.loads(status)["masters"])) == ("hi", masters)


def test_the_script_runs_until_it_is_stopped(script_env, scratch):
    def run(*args):
        return subprocess.run(
            [_SCRIPT, *args], env=script_env, capture_output=True, text=True, timeout=90
        )

    log = scratch / "log"
    with log.open("w") as output:
        script = subprocess.Popen(
            [_SCRIPT, "--workers", "2"], env=script_env, stdout=output, stderr=output
        )
    try:
        wait_until(lambda: script.poll() is not None or "Ctrl-C" in log.read_text(), timeout=90)
        assert "running already" in run().stderr, log.read_text()
        assert run("stop").returncode == 0
        assert script.wait(5) == 0
    finally:
        script.terminate()
        script.wait(90)
    assert "no local cluster" in run("stop").stderr
    assert run("--workers", "0").returncode == 2
