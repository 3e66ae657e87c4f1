"""`doctor`, `trace`, `top` and `analyze`."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time

import pytest

from support import KIB, MIB, STRIPE, content, in_background, read_afresh, write_synced
from support.datasets import under
from support.disks import break_disk, frozen_disk

HOSTILE = "\x1b]0;title\x07\nforged"


class Trace:
    events: list[dict]
    output: str
    summary: str

    def slowest_hop(self):
        return max(self.events[0]["ns"], key=lambda hop: sum(e["ns"][hop] for e in self.events))


@contextlib.contextmanager
def traced(fs, *flags):
    command = [*fs.launcher, fs.binary, "trace", fs.path, *map(str, flags)]
    trace = Trace()
    with subprocess.Popen(
        command, env=fs.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert "tracing" in process.stderr.readline()
            output = in_background(process.stdout.read)
            yield trace
        finally:
            process.send_signal(signal.SIGINT)
        trace.output, trace.summary = output.result(30), process.stderr.read()
    assert process.returncode == 0, trace.summary
    if "--json" in flags:
        trace.events = [json.loads(line) for line in trace.output.splitlines()]


def diagnosis(fs):
    done = fs.run("doctor", fs, "--json", check=False)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["healthy"] else 1)
    return report


def assert_names(fs, hop, subject, work):
    with traced(fs, "--json") as trace:
        work()
    assert trace.slowest_hop() == hop
    assert f"most of that was in the {hop}" in trace.summary
    worst = diagnosis(fs)["worst"]
    assert (worst["hop"], worst["verdict"]) == (hop, "slow")
    assert subject in worst["subject"]


def test_doctor_probes_every_hop_of_a_cluster(serve):
    cluster = serve(etcd=1)
    report = diagnosis(cluster.mount(cluster.workers[0], "/data"))
    hops = {probe["hop"] for probe in report["probes"]}
    assert hops >= {"door", "master", "store", "disk", "peer", "origin"}
    assert [probe for probe in report["probes"] if probe["verdict"] == "broken"] == []


@pytest.mark.parametrize("kind", ["one node", "cluster"])
def test_a_slow_origin_is_named(mount, serve, bucket, proxy, kind):
    bucket.put("file", content(MIB))
    if kind == "cluster":
        cluster = serve()
    fs = mount() if kind == "one node" else cluster.mount(cluster.workers[0], "/data")
    os.listdir(fs)
    proxy.on().delay(2.5)
    assert_names(fs, "origin", bucket.url, (fs / "file").read_bytes)
    proxy.clear()


def test_a_slow_store_is_named(new_cluster, bucket):
    cluster = new_cluster()
    cluster.etcd = etcd = cluster.add_etcd()
    relay = cluster.relay(etcd.members[0].address)
    etcd.url = f"etcd://{relay.address}"
    cluster.start(workers=1).link("/data", bucket.url, endpoint=bucket.endpoint)
    fs = cluster.mount(cluster.workers[0], "/data")
    os.listdir(fs)
    relay.delay = 0.3
    assert_names(fs, "store", relay.address, (fs / "directory").mkdir)


def test_a_slow_peer_is_named(new_cluster, bucket):
    cluster = new_cluster(namespaces=True).start(workers=1)
    far = cluster.add_worker(start=False)
    relay = cluster.relay(far.address)
    far.flags += ["--advertise", relay.address]
    far.start()
    bucket.put("file", content(10 * STRIPE))
    cluster.link("/data", bucket.url, endpoint=bucket.endpoint)
    cluster.let_map_spread()
    cluster.run("warm", "pcache:///data/file")
    assert far.counter("used_bytes") > 0
    fs = cluster.mount(cluster.workers[0], "/data")
    relay.delay = 0.3

    def touch_each_stripe():
        with (fs / "file").open("rb", buffering=0) as file:
            for stripe in reversed(range(10)):
                os.pread(file.fileno(), 100, stripe * STRIPE + MIB)

    assert_names(fs, "peer", f"{far.id} from", touch_each_stripe)


def test_a_slow_disk_is_named(mount, small_disk):
    fs = mount("--cache-dir", small_disk)

    def while_frozen(work, *args):
        with frozen_disk(small_disk):
            working = in_background(work, *args)
            time.sleep(2.5)
        return working.result(60)

    with traced(fs, "--json") as trace:
        while_frozen(write_synced, fs / "file", content(MIB))
    assert trace.slowest_hop() == "disk"
    assert "most of that was in the disk" in trace.summary
    worst = while_frozen(diagnosis, fs)["worst"]
    assert (worst["hop"], worst["verdict"]) == ("disk", "slow")
    assert str(small_disk) in worst["subject"]


def test_a_broken_disk_origin_or_worker_is_named(serve, proxy, small_disk):
    cluster = serve(workers=1)
    other = cluster.add_worker("--cache-dir", small_disk, "--cache-size", "40M")
    fs = cluster.mount(cluster.workers[0], "/data")

    def broken():
        return {probe["hop"] for probe in diagnosis(fs)["probes"] if probe["verdict"] == "broken"}

    proxy.down()
    assert broken() == {"origin"}
    assert "The origin is broken" in fs.run("doctor", fs, check=False).stdout
    proxy.up()
    break_disk(small_disk)
    assert "disk" in broken()
    other.kill()
    assert "worker" in broken()


def test_a_dead_mount_is_named(mount):
    fs = mount()
    fs.kill()
    worst = diagnosis(fs)["worst"]
    assert (worst["hop"], worst["verdict"]) == ("door", "broken")


def test_doctor_says_why_passthrough_is_off(mount):
    fs = mount("--no-passthrough")
    (note,) = diagnosis(fs)["notes"]
    assert "passthrough is off" in note
    assert "--no-passthrough" in note


def test_a_trace_has_each_request_with_its_caller_and_names_stay_text(mount):
    fs = mount()
    with traced(fs) as text, traced(fs, "--json") as trace:
        write_synced(fs / HOSTILE, b"x" * 1000)
        assert not (fs / "missing").exists()
    (write,) = (event for event in trace.events if event["operation"] == "write")
    assert (write["path"], write["length"]) == (str(fs / HOSTILE), 1000)
    assert f"[{os.getpid()}]" in write["caller"]
    assert any(event["path"].endswith("missing") and event["error"] for event in trace.events)
    assert "\x1b" not in text.output
    assert not any(line.startswith("forged") for line in text.output.splitlines())


def test_top_shows_throughput_hits_and_who_is_busiest(mount, bucket):
    bucket.put_many({HOSTILE: content(4 * MIB), "quiet": b"quiet"})
    fs = mount("--no-passthrough")
    fs.run("warm", fs)
    frames = in_background(fs.run, "top", fs, "--json", "--count", 2, "--interval", "1s")
    screen = in_background(fs.run, "top", fs, "--count", 2, "--interval", "1s")
    while not (frames.done() and screen.done()):
        read_afresh(fs / HOSTILE)
        read_afresh(fs / "quiet")
        time.sleep(0.05)
    frame = json.loads(frames.result().stdout.splitlines()[-1])
    assert frame["read_bytes"] >= 4 * MIB
    assert (frame["hit_bytes"] > 0, frame["miss_bytes"]) == (True, 0)
    assert frame["paths"][0]["name"] == str(fs / HOSTILE)
    assert f"[{os.getpid()}]" in frame["callers"][0]["name"]
    assert "100% hits" in screen.result().stdout
    assert "\x1b" not in screen.result().stdout


def test_top_of_a_cluster_sees_readers_that_have_no_mount(serve, bucket):
    bucket.put("file", content(MIB))
    cluster = serve()
    frames = in_background(cluster.run, "top", "--json", "--count", 3, "--interval", "1s")
    while not frames.done():
        cluster.run("cat", "pcache:///data/file", text=False)
    shown = [json.loads(line) for line in frames.result().stdout.splitlines()]
    assert any("/data/file" in path["name"] for frame in shown for path in frame["paths"])


def test_analyze_finds_the_working_set_of_epochs_over_small_files(mount, bucket, scratch):
    files = {f"{number}": content(20 * KIB, number) for number in range(150)}
    bucket.put_many(under("train", files))
    fs, log = mount(), scratch / "access.log"
    with traced(fs, "--record", log):
        for epoch in range(4):
            for name in random.Random(epoch).sample(list(files), len(files)):
                read_afresh(fs / "train" / name)
    report = fs.json("analyze", log, "--cache-size", "1M")
    assert (report["pattern"], report["files"]) == ("small files", 150)
    assert report["working_set_bytes"] == 150 * 20 * KIB
    ratios = [point["hit_ratio"] for point in report["hit_ratios"]]
    assert ratios[0] < 0.2
    assert ratios[-1] == pytest.approx(0.75)
    advice = " ".join(report["advice"])
    assert "raise --cache-size" in advice
    assert "dataset create" in advice
    assert "raise --cache-size" not in fs.run("analyze", log).stdout

    assert "exists" in fs.run("trace", fs, "--record", log, check=False).stderr
    assert "outside the mount" in fs.run("trace", fs, "--record", fs / "log", check=False).stderr


@pytest.mark.parametrize("pattern", ["sequential reads", "random reads"])
def test_analyze_tells_a_scan_from_seeks(mount, bucket, scratch, pattern):
    bucket.put("file", content(64 * MIB))
    fs, log = mount("--no-passthrough"), scratch / "access.log"
    offsets = list(range(0, 64 * MIB, 512 * KIB))
    if pattern == "random reads":
        random.Random(0).shuffle(offsets)
    with traced(fs, "--record", log), (fs / "file").open("rb", buffering=0) as file:
        for offset in offsets:
            os.pread(file.fileno(), 8 * KIB if pattern == "random reads" else 512 * KIB, offset)
    assert fs.json("analyze", log)["pattern"] == pattern


HEADING = '{"format":"pcache-access-log","version":1}'
READ = '{"operation":"read","path":"/a","length":10}'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "is not an access log"),
        ("GET /index.html\n", "is not an access log"),
        (HEADING.replace("1", "2") + "\n", "a later version"),
        (f"{HEADING}\n", "has no requests"),
        (f"{HEADING}\n{READ}\nnonsense\n{READ}\n", "log:3:"),
        (f"{HEADING}\n{READ.replace('10', '1e30')}\n", "log"),
        (f"{HEADING}\n{'x' * MIB}\n", "too long"),
    ],
    ids=range(7),
)
def test_analyze_refuses_what_is_no_access_log(pcache, scratch, text, complaint):
    (scratch / "log").write_text(text)
    done = pcache("analyze", scratch / "log", check=False)
    assert done.returncode != 0
    assert complaint in done.stderr


def test_analyze_takes_a_log_that_was_edited_or_cut_short(pcache, scratch):
    (scratch / "log").write_text(f"\ufeff{HEADING}\r\n{READ}\r\n\r\n{READ}\r\n{READ[:20]}")
    assert json.loads(pcache("analyze", scratch / "log", "--json").stdout)["requests"] == 2
