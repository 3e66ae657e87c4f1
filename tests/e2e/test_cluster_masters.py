"""Losing masters, and the stores behind them."""

import fcntl
import itertools
import os
import threading

import pytest

from support import (
    KIB,
    MIB,
    Bucket,
    content,
    in_background,
    read_tree,
    stays,
    wait_until,
    write_synced,
    write_tree,
)
from support.locks import held_by_another, is_free


class Application:
    """Makes changes that would fail if repeated, without a pause, and checks them on B."""

    def __init__(self, a, b):
        self.files = {}
        self._stopping = threading.Event()
        self._running = in_background(self._run, a, b)

    def advance(self):
        """Waits for more steps, and raises the error if one failed."""
        goal = len(self.files) + 3
        wait_until(lambda: self._running.done() or len(self.files) >= goal, "progress", 60)
        if self._running.done():
            self._running.result()

    def finish(self):
        self._stopping.set()
        self._running.result(60)
        return self.files

    def _run(self, a, b):
        for step in itertools.count():
            data = content(20 * KIB, step)
            (a / f"{step}.tmp").mkdir()
            with (a / f"{step}.tmp/model").open("xb", buffering=0) as file:
                file.write(data)
                os.fsync(file.fileno())
            (a / f"{step}.tmp").rename(a / str(step))
            assert (b / f"{step}/model").read_bytes() == data
            self.files[f"{step}/model"] = data
            if self._stopping.wait(0.05):
                return


@pytest.mark.parametrize("fate", ["kill", "pause", "stop"])
def test_each_master_is_lost_in_turn_with_no_error_in_the_application(serve, bucket, fate):
    cluster = serve(workers=2, masters=2, etcd=1)
    a, b = (cluster.mount(worker, "/data") for worker in cluster.workers)
    (a / "lock").touch()
    with held_by_another(a / "lock", "flock", fcntl.LOCK_EX):
        application = Application(a, b)
        for _ in range(2):
            application.advance()
            leader = cluster.leader()
            assert not getattr(leader, fate)()
            application.advance()
            cluster.wait_for_status(
                lambda status, old=leader: status["cluster"]["leader"] not in ("", old.id),
                "the other to lead",
            )
            leader.resume() if fate == "pause" else leader.start()
        application.advance()
        files = application.finish() | {"lock": b""}
        assert not is_free(b / "lock", "flock")

    a.persist()
    assert bucket.files() == files
    assert cluster.status()["incidents"] == []


def test_a_job_outlives_the_master_that_ran_it(serve, bucket, proxy):
    files = {f"{number % 2}/{number}": content(64 * KIB, number) for number in range(40)}
    bucket.put_many(files)
    cluster = serve(workers=2, masters=2, etcd=1)
    leader = cluster.leader()
    held = proxy.on("get", key="1/*").hold()
    job = cluster.json("warm", "pcache:///data", "--detach")["id"]
    held.wait()
    leader.kill()
    held.release()

    assert cluster.json("job", "wait", job)["files"] == len(files)
    proxy.forget()
    assert read_tree(cluster.mount(None, "/data").path) == files
    assert proxy.requests("get", key="[01]/*") == []


def test_applications_wait_for_a_lone_master_on_the_embedded_store(serve, bucket):
    cluster = serve(workers=2)
    assert [store["embedded"] for store in cluster.status()["stores"]] == [True]
    assert "single point of failure" in cluster.run("status").stdout
    a, b = (cluster.mount(worker, "/data") for worker in cluster.workers)
    application = Application(a, b)
    application.advance()
    cluster.masters[0].kill()
    cluster.masters[0].start()
    application.advance()
    files = application.finish()
    a.persist()
    assert bucket.files() == files


def test_etcd_loses_its_leader_with_no_error_in_the_application(serve):
    cluster = serve(workers=2, masters=2, etcd=3)
    application = Application(*(cluster.mount(worker, "/data") for worker in cluster.workers))
    for fate, recovery in [("kill", "start"), ("pause", "resume")]:
        application.advance()
        member = cluster.etcd.leader()
        getattr(member, fate)()
        application.advance()
        getattr(member, recovery)()
    application.finish()


def test_without_a_quorum_open_files_are_read_and_changes_wait_and_then_fail(serve, bucket):
    cold, dirty = content(20 * MIB, "cold"), content(10 * MIB, "dirty")
    bucket.put("cold", cold)
    cluster = serve("--upload-delay", "1h", workers=2, etcd=3)
    a, b = (cluster.mount(worker, "/data") for worker in cluster.workers)
    write_synced(a / "dirty", dirty)
    cluster.let_map_spread()  # A worker cannot fetch for a link that it has not heard of.
    with (b / "cold").open("rb", 0) as cold_file, (b / "dirty").open("rb", 0) as dirty_file:
        for member in cluster.etcd.members[:2]:
            member.kill()
        refused = in_background((a / "refused").mkdir)
        stays(lambda: not refused.done(), "the wait", seconds=5)
        assert cold_file.read(MIB) == cold[:MIB]
        with pytest.raises(OSError, match="Input/output error"):
            refused.result(120)
        assert "etcd" in a.log()
        status = cluster.run("status", check=False)
        assert "etcd" in status.stdout + status.stderr
        assert cold_file.readall() == cold[MIB:]
        assert dirty_file.readall() == dirty

    patient = in_background((a / "patient").mkdir)
    cluster.etcd.members[0].start()
    patient.result(60)
    assert (b / "patient").is_dir()
    a.persist()
    assert bucket.get("dirty") == dirty


def test_a_link_on_its_own_etcd_keeps_its_names_there_and_fails_alone(serve, s3_server):
    cluster = serve(workers=2, etcd=1)
    own, other = cluster.add_etcd(), Bucket(s3_server)
    flags = ("--store", own.url, "--upload-delay", "1h")
    cluster.link("/own", other.url, *flags, endpoint=other.endpoint)
    a, b = (cluster.mount(worker) for worker in cluster.workers)
    before = cluster.etcd.key_count()
    files = {f"d/{number}": b"%d" % number for number in range(100)}
    write_tree(a / "own", files)
    assert read_tree(b / "own") == files
    assert own.key_count() > len(files)
    assert cluster.etcd.key_count() < before + len(files) / 4

    own.members[0].kill()
    write_synced(a / "data/f", b"the other link goes on")
    assert (b / "data/f").read_bytes() == b"the other link goes on"
    assert sorted(os.listdir(b)) == ["data", "own"]
    listed = cluster.run("ls", "pcache:///").stdout.splitlines()
    assert [line.split()[-1] for line in listed] == ["data", "own"]
    a.persist(path="data")
    stopping = cluster.run("shutdown", "--timeout", "1s", check=False)
    assert stopping.returncode == 1
    assert "cannot tell what is persisted: no answer" in stopping.stderr
    assert "the store of the link /own" in cluster.run("ls", "pcache:///own", check=False).stderr

    own.members[0].start()
    a.persist(path="own")
    assert other.files() == files
    assert (b / "own").stat().st_mode & 0o777 == 0o755


def test_a_shard_that_is_down_does_not_stop_the_repair_of_other_links(serve, s3_server):
    cluster = serve(workers=3, etcd=1)
    own, other = cluster.add_etcd(), Bucket(s3_server)
    cluster.link("/own", other.url, "--store", own.url, endpoint=other.endpoint)
    cluster.run("policy", "set", "pcache:///data", "--cache-only")
    fs = cluster.mount(cluster.workers[0], "/data")
    write_synced(fs / "f", content(MIB))

    def holders():
        up = (each for each in cluster.worker_list() if "cache" in each)
        return {each["id"] for each in up if each["cache"]["dirty_bytes"] >= MIB}

    [lost] = [worker for worker in cluster.workers[1:] if worker.id in holders()]
    own.members[0].kill()
    lost.kill()
    wait_until(lambda: len(holders() - {lost.id}) == 2, "another copy", 60)


def test_etcd_with_tls_and_a_password(new_cluster, bucket):
    cluster = new_cluster()
    cluster.etcd = cluster.add_etcd(secure=True)
    wrong = cluster.private_file("wrong", "not the password")
    master = cluster.add_master("--etcd-password-file", wrong, start=False)
    master.launch()
    assert master.wait_for_exit() == 1
    assert "password" in master.log()

    master.flags = []
    master.start()
    worker = cluster.add_worker()
    cluster.link("/data", bucket.url, endpoint=bucket.endpoint)
    fs = cluster.mount(worker, "/data")
    write_synced(fs / "before", b"1")
    # A restart ends every token.
    cluster.etcd.members[0].kill()
    cluster.etcd.members[0].start()
    write_synced(fs / "after", b"2")
    fs.persist()
    assert bucket.files() == {"before": b"1", "after": b"2"}
    assert cluster.etcd.password_file.read_text().strip() not in master.log()


def test_near_etcds_quota_cold_listings_are_dropped_and_work_goes_on(new_cluster, scratch):
    quota = 8 * MIB
    # Names that cannot be compressed, and come to half as much again as the quota.
    directories = {
        scratch / f"origin/{number}": {content(120, f"{number} {n}").hex() for n in range(1000)}
        for number in range(100)
    }
    for directory, names in directories.items():
        directory.mkdir(parents=True)
        for name in names:
            os.mknod(directory / name)
    cluster = new_cluster()
    cluster.etcd = cluster.add_etcd(quota_bytes=quota)
    cluster.start(workers=1, master_flags=("--etcd-quota", quota))
    cluster.link("/data", scratch / "origin")
    fs = cluster.mount(cluster.workers[0], "/data")

    worked_in = os.open(fs / "1", os.O_RDONLY)
    for directory, names in [*directories.items(), next(iter(directories.items()))]:
        assert set(os.listdir(fs / directory.name)) == names
        write_synced(fs / "progress", directory.name.encode())
    # The root's listing is the coldest, but dropping it would renumber this directory.
    assert set(os.listdir(worked_in)) == directories[scratch / "origin/1"]
    os.close(worked_in)
    fs.persist()
    assert (scratch / "origin/progress").read_text() == "0"
    assert cluster.status("--store")["store"]["folded_entries"] < 1000 * len(directories)
    assert cluster.etcd.ctl("alarm", "list").stdout == ""
