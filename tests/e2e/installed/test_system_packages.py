"""The .deb and the tarball, each installed in a fresh root under PCACHE_TEST_ROOTS."""

import os
import subprocess
from pathlib import Path

import pytest

from support.datasets import samples, under
from support.netns import Loopback

FILES = samples(20)
PROLOGUE = """
mount --bind "$0" "$0" --make-private; mount --rbind /dev "$0/dev"
mount -t proc proc "$0/proc"; exec chroot "$0" bash -euxo pipefail -c "$1"
"""
MAIN_JOB = """
mkdir /data
pcache mount "$BUCKET" /data --endpoint "$ENDPOINT"
pcache dataset create images /data/images
pcache run -- cp -r /data/.datasets/images/v1 /data/copy
pcache umount /data
"""


@pytest.fixture
def run_in(env, bucket):
    def run(root, script):
        if "PCACHE_TEST_ROOTS" not in _SETTINGS:
            pytest.skip("NOT RUN: `scripts/test package` makes the roots, and needs root to")
        variables = {name: value for name, value in env.items() if name.startswith("AWS_")}
        variables |= {"BUCKET": bucket.url, "ENDPOINT": bucket.endpoint, "HOME": "/root"}
        variables |= {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
        variables["PORT"] = str(Loopback().new_port())
        # Its mounts and processes end with these namespaces.
        command = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", PROLOGUE]
        command += [Path(_SETTINGS["PCACHE_TEST_ROOTS"], root), script]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    bucket.put_many(under("images", FILES))
    return run


_SETTINGS = dict(os.environ)  # Before the fixtures remove PCache's variables.


def copies_in(bucket):
    return {name: bucket.get(f"copy/{name}") for name in FILES}


@pytest.mark.parametrize("root", ["deb", "tarball"])
def test_it_does_the_main_job(run_in, bucket, root):
    run_in(root, MAIN_JOB)
    assert copies_in(bucket) == FILES


def test_the_units_commands_and_an_fstab_line_make_a_cluster(run_in, bucket):
    script = r"""
    start() {
        local unit=/usr/lib/systemd/system/$1.service
        setpriv --reuid "$(sed -n 's/^User=//p' "$unit")" --regid pcache --clear-groups \
            env HOME=/var/lib/pcache $(sed -n 's/^ExecStart=//p' "$unit") "${@:2}" \
            >/tmp/$1.log 2>&1 &
        timeout 30 sh -c "until grep -q Serving /tmp/$1.log; do sleep 0.1; done"
    }
    install -d -o pcache -m 700 /var/lib/pcache
    start pcache-server --listen "127.0.0.1:$PORT" --cache-size 200M
    start pcache-gateway --listen 127.0.0.1:0
    pcache link add /data "$BUCKET" --endpoint "$ENDPOINT" --cluster /var/lib/pcache/server

    mkdir /cluster /alone
    env | grep ^AWS_ >> /etc/pcache/environment
    secret=/var/lib/pcache/server/secret
    echo "pcache://127.0.0.1:$PORT/data /cluster pcache _netdev,secret_file=$secret 0 0
    $BUCKET /alone pcache ro,nofail,endpoint=$ENDPOINT,cache-size=100M 0 0" > /etc/fstab
    env -i /usr/bin/mount -a
    env -i /usr/bin/mount -a
    cp -r /alone/images /cluster/copy
    if touch /alone/new; then exit 1; fi
    pcache persist /cluster
    umount /cluster /alone
    """
    run_in("deb", script)
    assert copies_in(bucket) == FILES


def test_it_has_a_man_page_and_completion(run_in):
    script = """
    zcat /usr/share/man/man1/pcache.1.gz | grep -c 'pcache trash restore'
    source /usr/share/bash-completion/completions/pcache
    COMP_WORDS=(pcache tra) COMP_CWORD=1; _pcache; echo "${COMPREPLY[*]}"
    """
    assert run_in("deb", script).splitlines()[:2] == ["1", "trace trash"]
