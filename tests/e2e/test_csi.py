"""The CSI driver, with real mounts."""

import contextlib
import errno
import os
import signal
import subprocess
import time

import pytest

from support import (
    MIB,
    Bucket,
    content,
    in_background,
    read_afresh,
    read_tree,
    stays,
    wait_until,
    write_tree,
)
from support.csi import INLINE, MULTI_NODE_READER_ONLY, Driver, capability, refused
from support.datasets import fold, samples, under
from support.locks import held_by_another, is_free
from support.mount import is_mounted
from support.pods import run_in_pod, writer_of
from support.wire import decode, encode

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="NOT RUN: the node role needs root")

IMAGES = samples(30, size=100_000)
TEAM = {"file": b"ours", "sub/inner": b"inner"}
CLASS = {"path": "/data/volumes", "csi.storage.k8s.io/pvc/name": "claim"}


@pytest.fixture(scope="module")
def origin(s3_server):
    bucket = Bucket(s3_server)
    bucket.put_many(under("team", TEAM) | under("team/images", IMAGES) | {"other/file": b"theirs"})
    return bucket


@pytest.fixture(scope="module")
def driver(new_shared_cluster, origin):
    cluster = new_shared_cluster().start(workers=2)
    cluster.link("/data", origin.url, endpoint=origin.endpoint)
    fold(cluster, "images", "pcache:///data/team/images")
    with contextlib.closing(Driver(cluster)) as driver:
        yield driver


@pytest.fixture
def own_driver(serve):
    with contextlib.closing(Driver(serve())) as driver:
        yield driver


def key_to(driver, path, *flags):
    name = f"key-{time.monotonic_ns()}"
    return driver.cluster.add_key(name, path, *flags).file.read_text()


def in_pod(driver, volume, *command, check=True):
    return run_in_pod(
        driver.home, driver.cluster.binary, driver.host, {"/volume": volume}, *command, check=check
    )


def assert_read_only(path):
    with pytest.raises(OSError, match="Read-only"):
        (path / "new").touch()


def test_it_says_what_it_is(driver):
    assert decode(driver.client.call("Identity/GetPluginInfo"))[1] == b"csi.pcache.io"
    assert decode(driver.client.call("Node/NodeGetInfo"))[1] == os.uname().nodename.encode()
    assert driver.client.socket.stat().st_mode & 0o077 == 0
    with refused("UNIMPLEMENTED"):
        driver.client.call("Controller/CreateSnapshot")


@pytest.mark.parametrize(
    ("volume", "attributes", "expected"),
    [
        ("/data/team/sub", {}, {"inner": b"inner"}),
        ("any-name", {"path": "/data/team", "subPath": "sub/"}, {"inner": b"inner"}),
        ("any-name", {"dataset": "images"}, IMAGES),
        (
            "any-name",
            {"dataset": "images@v1", "subPath": "class1"},
            {k[7:]: v for k, v in IMAGES.items() if k.startswith("class1/")},
        ),
    ],
    ids=["id", "sub-path", "dataset", "part of a dataset"],
)
def test_a_static_volume_is_published_and_unpublished_as_often_as_asked(
    driver, volume, attributes, expected
):
    target = driver.publish(volume, attributes)
    driver.client.publish(volume, target, attributes)
    assert read_tree(target) == expected
    assert target.stat().st_dev == driver.mount.path.stat().st_dev
    with refused("ALREADY_EXISTS"):
        driver.client.publish(volume, target, attributes, read_only=True)
    with refused("ALREADY_EXISTS"):
        driver.client.publish("/data/other", target)
    for _ in range(2):
        driver.client.unpublish(volume, target)
        assert not target.exists()


@pytest.mark.parametrize(
    "how",
    [
        {"read_only": True},
        {"use": capability(MULTI_NODE_READER_ONLY)},
        {"use": capability(flag="ro")},
    ],
    ids=["field", "mode", "flag"],
)
def test_a_read_only_volume_is_so_by_posix_and_by_the_sdk(driver, how):
    target = driver.publish("/data/team", **how)
    assert_read_only(target)
    assert in_pod(driver, target, "pcache", "cat", "/volume/file").stdout == "ours"
    assert in_pod(driver, target, "pcache", "rm", "/volume/file", check=False).returncode == 1
    assert (target / "file").exists()


def test_a_pods_key_reaches_its_volume_and_nothing_else(driver):
    (driver.mount / "data/mine").mkdir(0o777)
    target = driver.publish("/data/mine")
    in_pod(driver, target, "pcache", "cp", "/programs/pod_job.py", "/volume/copy")
    assert os.listdir(target) == ["copy"]
    for path in ("/data/other/file", "/data/team/file", "/.datasets/images/v1/class0"):
        assert (
            in_pod(driver, target, "pcache", "stat", f"pcache://{path}", check=False).returncode
            == 1
        )
    assert in_pod(driver, target, "pcache", "key", "ls", check=False).returncode == 1


ASK = """
import os, socket, struct, sys
header, message = b"\\x08\\xc0\\x02", b"\\x0a" + bytes([len(sys.argv[2])]) + sys.argv[2].encode()
with socket.socket(socket.AF_UNIX) as broker:
    broker.connect("/volume/.pcache.sock")
    frame = struct.pack("<3sBIII", b"PCR", 1, len(header), len(message), 0) + header + message
    socket.send_fds(broker, [frame], [os.open(sys.argv[1], os.O_RDONLY)])
    print(broker.recv(4096))
"""


@pytest.mark.parametrize(
    ("directory", "claimed", "granted"),
    [
        ("/volume", "/data/team", True),
        ("/volume", "/data/other", False),
        ("/volume", "/data", False),
        ("/volume", "/", False),
        ("/volume/sub", "/data/team/sub", False),
        ("/tmp", "/data/team", False),
    ],
)
def test_a_pod_that_claims_another_volume_gets_no_key(driver, directory, claimed, granted):
    answer = in_pod(driver, driver.publish("/data/team"), "python", "-c", ASK, directory, claimed)
    assert ("not the top of a volume" not in answer.stdout) == granted


def test_an_inline_volume_needs_a_key_and_keeps_to_it(driver):
    ours, reader = key_to(driver, "/data/team"), key_to(driver, "/data/team", "--read-only")
    team = INLINE | {"path": "/data/team"}
    assert (driver.publish("csi-1", team, key=ours) / "file").read_bytes() == b"ours"
    assert_read_only(driver.publish("csi-2", team, key=reader))
    assert read_tree(driver.publish("csi-3", INLINE | {"dataset": "images"}, key=ours)) == IMAGES
    for attributes, key in [
        (team, ""),
        (team, ours.strip()[:-4] + "zzzz"),
        (INLINE | {"path": "/data/other"}, ours),
        (INLINE | {"path": "/data"}, ours),
        (INLINE | {"dataset": "images"}, key_to(driver, "/data/other")),
        ({"path": "/data/other"}, ours),
    ]:
        with refused("PERMISSION_DENIED"):
            driver.publish("csi-4", attributes, key=key)


@pytest.mark.parametrize(
    ("attributes", "code", "text"),
    [
        ({"path": "/data/team/../other"}, "INVALID_ARGUMENT", "'..'"),
        ({"path": "/data/team", "subPath": "../other"}, "INVALID_ARGUMENT", "'..'"),
        ({"path": "/data/links", "subPath": "up"}, "INVALID_ARGUMENT", "symbolic link"),
        ({"path": "/data/links/out/ssl"}, "INVALID_ARGUMENT", "symbolic link"),
        ({"path": "/data/team/file"}, "INVALID_ARGUMENT", "Not a directory"),
        ({"path": "/"}, "INVALID_ARGUMENT", "whole cluster"),
        ({"path": "data"}, "INVALID_ARGUMENT", "slash"),
        ({"path": "/.datasets/images"}, "INVALID_ARGUMENT", "attribute dataset"),
        ({"path": "/data", "dataset": "images"}, "INVALID_ARGUMENT", "not both"),
        ({"path": "/data", "subpath": "team"}, "INVALID_ARGUMENT", "'subpath'"),
        ({"path": "/data", "pin": "maybe"}, "INVALID_ARGUMENT", ""),
        ({"path": "/data/missing"}, "NOT_FOUND", "/data/missing"),
        ({"dataset": "images@v9"}, "NOT_FOUND", "v9"),
        ({}, "NOT_FOUND", "neither a path nor a dataset"),
    ],
    ids=str,
)
def test_a_volume_that_escapes_or_is_malformed_is_refused(driver, attributes, code, text):
    links = driver.mount / "data/links"
    if not links.exists():
        links.mkdir()
        (links / "up").symlink_to("../other")
        (links / "out").symlink_to("/etc")
    target = driver.new_target()
    with refused(code, text):
        driver.client.publish("volume", target, attributes)
    assert not target.exists()


def test_a_call_that_lacks_something_is_refused(driver):
    for method in (
        "Node/NodePublish",
        "Node/NodeUnpublish",
        "Controller/Create",
        "Controller/Delete",
    ):
        for request in (b"", b"\xff"):
            with refused("INVALID_ARGUMENT"):
                driver.client.call(f"{method}Volume", request)
    with refused("INVALID_ARGUMENT", "block device"):
        driver.publish("/data/team", use=capability(block=True))
    with refused("INVALID_ARGUMENT", "'suid'"):
        driver.publish("/data/team", use=capability(flag="suid"))
    with refused("INVALID_ARGUMENT", "needs the parameter path"):
        driver.client.create("pvc-0", MIB, {})
    with refused("NOT_FOUND"):
        request = encode({1: b"/data/missing", 3: capability()})
        driver.client.call("Controller/ValidateVolumeCapabilities", request)


def test_a_dynamic_volume_has_a_quota_grows_and_is_deleted(driver, origin):
    volume = driver.client.create("pvc-1", MIB, CLASS)
    assert driver.client.create("pvc-1", MIB, CLASS) == volume
    with refused("ALREADY_EXISTS"):
        driver.client.create("pvc-1", 2 * MIB, CLASS)
    target = driver.publish(volume)
    assert "1.0M" in in_pod(driver, target, "df", "-h", "/volume").stdout
    with pytest.raises(OSError, match=f"Errno {errno.EDQUOT}"):
        (target / "big").write_bytes(content(2 * MIB))
    assert driver.client.expand(volume, 8 * MIB) == 8 * MIB
    write_tree(target, {"big": content(2 * MIB), "a/b/c": b"deep"})
    in_pod(driver, target, "pcache", "persist", "/volume")
    assert origin.get("volumes/pvc-1/big") == content(2 * MIB)

    driver.client.unpublish(volume, target)
    for _ in range(2):
        driver.client.delete(volume)
    driver.cluster.run("persist", "pcache:///data")
    assert origin.keys("volumes/pvc-1") == []
    assert driver.cluster.json("quota", "ls") == []
    assert not any("pvc-1" in key["path"] for key in driver.cluster.json("key", "ls"))
    with refused("NOT_FOUND"):
        driver.publish(volume)


def test_deleting_a_volume_never_deletes_what_the_bucket_had(driver, origin):
    driver.client.create("pvc-2", 0, CLASS)
    origin.put("volumes/pvc-old/file", b"precious")
    with refused("ALREADY_EXISTS", "has files of its own"):
        driver.client.create("pvc-old", MIB, CLASS)
    for volume in (
        "/data/team",
        "dynamic:/data/team",
        "dynamic:/data/volumes/pvc-old",
        "dynamic:/data/volumes/pvc-2/..",
        "dynamic:/data",
        "x",
    ):
        driver.client.delete(volume)
    driver.cluster.run("persist", "pcache:///data")
    assert (origin.get("team/file"), origin.get("volumes/pvc-old/file")) == (b"ours", b"precious")


def test_what_volumes_pin_is_released_with_the_last_of_them_even_across_a_restart(
    own_driver, bucket
):
    driver, worker = own_driver, own_driver.cluster.workers[0]
    bucket.put_many(under("images", IMAGES) | {"model/weights": content(20 * MIB)})
    fold(driver.cluster, "images", "pcache:///data/images")
    for attributes, size in [
        ({"dataset": "images"}, sum(map(len, IMAGES.values()))),
        ({"path": "/data/model"}, 20 * MIB),
    ]:
        first, second = (driver.publish("v", attributes | {"pin": "true"}) for _ in range(2))
        wait_until(lambda size=size: worker.counter("pinned_bytes") >= size, "it to be pinned")
        driver.client.unpublish("v", first)
        driver.kill()
        driver.start()
        stays(lambda size=size: worker.counter("pinned_bytes") >= size)
        driver.client.unpublish("v", second)
        wait_until(lambda: worker.counter("pinned_bytes") == 0, "it to be released")


def test_unpublishing_never_waits_and_strands_nothing(own_driver, bucket, proxy):
    driver = own_driver
    target = driver.publish("/data")
    uploads = proxy.on("put").hold()
    (target / "result").write_bytes(b"result")
    with (target / "result").open("rb"):
        paused = [driver.mount, *driver.cluster.servers]
        for process in paused:
            process.send_signal(signal.SIGSTOP)
        try:
            driver.client.unpublish("/data", target, timeout=5)
            waiting = in_background(driver.client.publish, "/data", target)
            time.sleep(1)
            with refused("ABORTED"):
                driver.client.publish("/data", target)
        finally:
            for process in paused:
                process.send_signal(signal.SIGCONT)
    waiting.result(30)
    uploads.release()
    wait_until(lambda: bucket.get("result") == b"result", "the upload")


def test_pods_go_on_while_the_driver_and_the_mount_are_restarted(own_driver):
    driver, mount = own_driver, own_driver.mount
    target, data = driver.publish("/data"), bytearray()

    def restart_driver(stop):
        stop()
        driver.start()

    def restart_mount(stop):
        stop()
        mount.start_kept()

    def restart_both_at_once():
        mount.signal_supervisor(signal.SIGTERM)
        assert mount.wait_for_exit() == 0
        driver.send_signal(signal.SIGTERM)
        stays(lambda: driver.running, "the only holder")
        mount.start_kept()
        assert driver.wait_for_exit() == 0
        mount.signal_supervisor(signal.SIGTERM)
        stays(lambda: mount.running, "the only holder")
        driver.start()
        assert mount.wait_for_exit() == 0
        mount.start_kept()

    (target / "lock").touch()
    with (
        writer_of(target / "log") as write,
        held_by_another(target / "lock", "flock", 2),
    ):
        for restart, *args in [
            (restart_driver, driver.kill),
            (restart_mount, mount.kill),
            (restart_driver, driver.stop),
            (mount.crash,),
            (restart_both_at_once,),
        ]:
            data += (record := content(5000, len(data)))
            write(record)
            restart(*args)
            assert read_afresh(target / "log") == data
            assert not is_free(target / "lock", "flock")
            assert "log" in in_pod(driver, target, "pcache", "ls", "/volume").stdout
    assert read_afresh(driver.publish("/data") / "log") == data


def test_a_mount_that_comes_back_before_its_master_holds_on_for_the_pods(own_driver):
    driver, (master,) = own_driver, own_driver.cluster.masters
    target = driver.publish("/data")
    (target / "file").write_bytes(b"data")
    master.stop()
    driver.mount.kill()
    starting = in_background(driver.mount.start_kept)
    wait_until(lambda: driver.log().count("keeping the node's mount") == 2, "the next supervisor")
    assert driver.stop() == 0
    wait_until(lambda: "pcache: " in driver.mount.log(), "its first daemon to fail")
    master.start()
    starting.result(60)
    assert read_afresh(target / "file") == b"data"


def test_a_mount_that_is_really_ended_is_not_kept(own_driver):
    driver, mount = own_driver, own_driver.mount
    target = driver.publish("/data")
    mount.terminate()
    done = subprocess.run(
        ["timeout", "10", "ls", target], capture_output=True, text=True, check=False
    )
    assert "not connected" in done.stderr
    with refused("UNAVAILABLE", "nothing is mounted"):
        driver.publish("/data")
    driver.client.unpublish("/data", target)
    assert not is_mounted(target)
    mount.start(foreground=True)
    in_pod(driver, driver.publish("/data"), "pcache", "ls", "/volume")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["csi"], "CSI_ENDPOINT"),
        (["csi", "--endpoint", "tcp://127.0.0.1:1"], "unix:///PATH"),
        (["csi", "--endpoint", "unix:///x", "--roles", "all"], "controller and node"),
        (["csi", "--endpoint", "unix:///x"], "--mount and --state"),
    ],
)
def test_bad_flags_are_refused(pcache, words, complaint):
    done = pcache(*words, check=False)
    assert (done.returncode, complaint in done.stderr) == (2, True)
