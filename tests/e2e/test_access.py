"""Promise 7, Closed by default, for one node."""

import os
import socket
import stat
from pathlib import Path

import pytest

from support import read_tree, wait_until
from support.s3_server import SECRET_KEY

NOBODY = 65534
TCP_LISTEN = "0A"


def test_one_node_listens_on_no_tcp_port(mount):
    fs = mount()
    process = Path(f"/proc/{fs.pid}")
    sockets = {os.path.realpath(link).rpartition("/")[2] for link in (process / "fd").iterdir()}
    assert any(name.startswith("socket:") for name in sockets)
    for table in (process / "net").glob("tcp*"):
        rows = [line.split() for line in table.read_text().splitlines()[1:]]
        assert not sockets & {f"socket:[{row[9]}]" for row in rows if row[3] == TCP_LISTEN}


def test_the_state_directory_is_private(mount):
    assert stat.S_IMODE(mount().state.stat().st_mode) == 0o700


@pytest.mark.skipif(os.geteuid() != 0, reason="ONLY ROOT CAN CONNECT AS ANOTHER USER")
def test_the_socket_refuses_another_user_even_if_its_mode_lets_them_in(mount):
    fs = mount()
    path = fs.state / "control.sock"
    fs.state.chmod(0o755)
    path.chmod(0o777)
    with socket.socket(socket.AF_UNIX) as stranger:
        os.seteuid(NOBODY)
        try:
            stranger.connect(str(path))
        finally:
            os.seteuid(0)
        stranger.settimeout(30)
        with stranger.makefile("rb") as reply:
            assert b"may not use" in reply.read()
    assert fs.status()["mount"]["pid"] == fs.pid


def test_the_secret_is_not_stored_logged_or_shown(mount, bucket, proxy):
    fs = mount()
    refusal = proxy.on("put", key="a").fail(403, "SignatureDoesNotMatch")
    (fs / "a").write_bytes(b"a")
    wait_until(lambda: fs.status()["pending"]["failing"], "the upload to fail")
    shown = fs.run("status", fs).stdout + str(fs.status())
    refusal.release()
    fs.umount()

    assert SECRET_KEY not in shown
    kept = read_tree(fs.state) | {key: bucket.get(key) for key in bucket.all_keys()}
    assert "pcache.log" in kept
    assert [name for name, data in kept.items() if SECRET_KEY.encode() in data] == []


def test_a_link_in_a_directory_origin_leads_the_daemon_nowhere(mount, scratch):
    origin, outside = scratch / "origin", scratch / "outside"
    (origin / "d").mkdir(parents=True)
    outside.mkdir()
    (outside / "private").write_bytes(b"private")
    fs = mount("--upload-delay", "1h", source=origin)
    (fs / "d/planted").write_bytes(b"planted")
    (origin / "d").rmdir()
    (origin / "d").symlink_to(outside)

    fs.run("persist", fs, "--timeout", "1s", check=False)
    fs.run("refresh", fs, check=False)
    assert fs.run("cat", fs / "d/private", check=False).returncode == 1
    assert read_tree(outside) == {"private": b"private"}
