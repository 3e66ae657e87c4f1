"""A user who is not root mounts through fusermount3."""

import json
import os
import shutil
import subprocess

import pytest

from support import MIB, content, wait_until

NOBODY = 65534

# /dev/fuse may be root's alone, so the user gets a node in a mount namespace of the test's own.
# When the namespace's first process ends, so does everything started inside it.
NAMESPACE = """
set -e
mount -t tmpfs -o dev tmpfs "$1"
mknod -m 666 "$1/fuse" c 10 229
mount --bind "$1/fuse" /dev/fuse
[ ! -e /etc/fuse.conf ] || mount --bind /dev/null /etc/fuse.conf
echo ready
cat  # Until the test ends. A shell that waits also reaps orphaned daemons.
exit
"""

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0, reason="not root, so every other test has mounted without privileges"
)


class User:
    """Runs commands as nobody, inside the namespace."""

    def __init__(self, namespace_pid, home, env):
        self.home = home
        self._env = env
        self._enter = [
            shutil.which("nsenter"),
            f"--mount=/proc/{namespace_pid}/ns/mnt",
            f"--pid=/proc/{namespace_pid}/ns/pid_for_children",
            f"--setuid={NOBODY}",
            f"--setgid={NOBODY}",
        ]

    def run(self, script, check=True):
        command = [*self._enter, "/bin/sh", "-ec", f'cd "$HOME"; {script}']
        done = subprocess.run(command, env=self._env, capture_output=True, timeout=60, check=False)
        assert not check or done.returncode == 0, f"{script}: {done.stderr.decode()}"
        return done

    def mounts(self):
        table = self.run("cat /proc/self/mounts").stdout.decode().splitlines()
        return [line.split() for line in table if f" {self.home}/" in line]


@pytest.fixture
def user(binary, scratch, env):
    home = scratch / "nobody"
    for directory in [home, home / "bin", home / "mnt", home / "origin, the", scratch / "dev"]:
        directory.mkdir()
        os.chown(directory, NOBODY, NOBODY)
    shutil.copy(binary, home / "bin/pcache")
    variables = {name: value for name, value in env.items() if name != "XDG_RUNTIME_DIR"}
    variables |= {"HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin"}

    command = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
    command += ["/bin/sh", "-c", NAMESPACE, "sh", scratch / "dev"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as namespace:
        assert namespace.stdout.readline() == b"ready\n"
        yield User(namespace.pid, home, variables)


def test_a_user_mounts_reads_writes_and_unmounts(user):
    origin = user.home / "origin, the"
    model = content(16 * MIB)
    (origin / "model").write_bytes(model)
    user.run("pcache mount 'origin, the' mnt")
    [(_, _, kind, options, *_)] = user.mounts()
    assert kind == "fuse.pcache"
    assert {"nosuid", "nodev", "default_permissions", f"user_id={NOBODY}"} <= set(
        options.split(",")
    )

    user.run("pcache warm mnt/model")
    assert user.run("cat mnt/model").stdout == model
    user.run("mkdir mnt/out; cp mnt/model mnt/out/copy")
    report = json.loads(user.run("pcache status mnt --json").stdout)["mount"]
    assert not report["passthrough"] and "root" in report["passthrough_obstacle"]

    busy = user.run('cd mnt/out; pcache umount "$HOME/mnt" --timeout 1s', check=False)
    assert busy.returncode == 1 and user.mounts()
    user.run("pcache umount mnt")
    assert user.mounts() == []
    assert (origin / "out/copy").read_bytes() == model


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_a_user_can_mount_again_after_the_daemon_is_ended(user, signal):
    user.run("pcache mount 'origin, the' mnt; echo kept > mnt/file")
    mount = json.loads(user.run("pcache status mnt --json").stdout)["mount"]
    pid = mount["pid"]
    user.run(f"kill -{signal} {mount['supervisor_pid']} {pid}")
    wait_until(lambda: user.run(f"kill -0 {pid}", check=False).returncode, "the daemon to end")
    assert len(user.mounts()) == (0 if signal == "TERM" else 1)

    user.run("pcache mount 'origin, the' mnt")
    assert len(user.mounts()) == 1
    assert user.run("cat mnt/file").stdout == b"kept\n"


def test_a_users_mount_outlives_its_daemon(user):
    user.run("pcache mount 'origin, the' mnt")
    pid = json.loads(user.run("pcache status mnt --json").stdout)["mount"]["pid"]
    user.run(f"exec 3>mnt/file; echo before >&3; kill -KILL {pid}; echo after >&3")
    assert user.run("cat mnt/file").stdout == b"before\nafter\n"


def test_a_refused_mount_says_why(user):
    refused = user.run("pcache mount 'origin, the' mnt --allow-other", check=False)
    assert refused.returncode == 1 and b"user_allow_other" in refused.stderr

    missing = user.run("PATH=$HOME/bin pcache mount 'origin, the' mnt", check=False)
    assert missing.returncode == 1 and b"install the fuse3 package" in missing.stderr
    assert user.mounts() == []
