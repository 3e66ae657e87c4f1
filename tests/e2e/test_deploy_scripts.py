"""What deploy/ has for Fluid, Slurm and mount(8), and what the command prints for packages."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support import MIB, content, wait_until
from support.mount import detach, is_mounted

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="NOT RUN: it is for root")


@pytest.fixture
def env(env, binary, scratch):
    return env | {"PATH": f"{binary.parent}:{env['PATH']}", "XDG_STATE_HOME": str(scratch / "xdg")}


def run(*command, env):
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=90, check=False)


@as_root
@pytest.mark.parametrize("modes", [None, ["ReadWriteMany"]])
def test_fluids_entry_point_mounts_its_dataset(serve, bucket, scratch, env, modes):
    bucket.put("team/file", b"data")
    cluster, target = serve(), scratch / "runtime mnt/thin-fuse"
    options = {"key-file": str(cluster.add_key("team", "/data/team").file), "worker": "none"}
    mounts = [
        {"name": "team", "mountPoint": f"pcache://{cluster.address}/data/team", "options": options}
    ]
    config = {"mounts": mounts, "targetPath": str(target), "runtimeOptions": {"memory": "256M"}}
    (scratch / "config.json").write_text(json.dumps(config | {"accessModes": modes}))
    with subprocess.Popen([DEPLOY / "fluid/fluid-mount", scratch / "config.json"], env=env) as fuse:
        try:
            wait_until(lambda: is_mounted(target), "the mount")
            assert "fuse.pcache" in run("findmnt", target, env=env).stdout
            assert (target / "file").read_bytes() == b"data"
            assert os.access(target / "file", os.W_OK) == bool(modes)
            fuse.send_signal(signal.SIGTERM)
            assert fuse.wait(30) == 0
        finally:
            fuse.kill()
            detach(target)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [({"mounts": [{}, {}]}, "one mount"), ({"mounts": [{"mountPoint": "x"}]}, "no targetPath")],
)
def test_fluids_entry_point_refuses_what_it_cannot_mount(scratch, env, config, complaint):
    (scratch / "config.json").write_text(json.dumps(config))
    done = run(DEPLOY / "fluid/fluid-mount", scratch / "config.json", env=env)
    assert (done.returncode, complaint in done.stderr) == (2, True)


@as_root
def test_slurms_prolog_warms_what_the_user_may_read(mount, bucket, env):
    bucket.put_many({f"{name}/shard": content(5 * MIB) for name in ("open", "private")})
    fs = mount("--allow-other")
    (fs / "private").chmod(0o700)
    comment = f"note pcache-warm={fs}/open,{fs}/private,/missing,$(false);x other"
    job = {"SLURM_JOB_USER": "nobody", "SLURM_JOB_COMMENT": comment}
    done = run(DEPLOY / "slurm/prolog", env=env | job)
    assert (done.returncode, done.stderr.count("cannot read")) == (0, 3)
    assert [each["cached_bytes"] for each in fs.json("du", fs / "open", fs / "private")] == [
        5 * MIB,
        0,
    ]


@as_root
def test_slurms_epilog_fails_until_the_origin_has_the_jobs_writes(
    mount, bucket, proxy, scratch, env
):
    fs = mount("--upload-delay", "1h")
    (fs / "result").write_bytes(b"result")
    # Other tests have mounts on this machine too.
    only_ours = """
    for other in $(findmnt -nrt fuse.pcache -o TARGET); do
        [ "$other" = "$1" ] || umount -lc "$(printf %b "$other")"
    done
    exec "$0" "$2"
    """
    command = ["unshare", "--mount", "bash", "-c", only_ours, DEPLOY / "slurm/epilog", fs.path]
    proxy.down()
    assert run(*command, "2", env=env).returncode == 1
    proxy.up()
    assert run(*command, "60", env=env).returncode == 0
    assert bucket.get("result") == b"result"


def test_the_mount_helper_names_an_option_that_is_wrong(scratch, env):
    done = run(
        DEPLOY / "systemd/mount.pcache", scratch, scratch / "mnt", "-o", "ro,cache_sise=1G", env=env
    )
    assert (done.returncode, "--cache-sise" in done.stderr) == (32, True)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("qu", "quota"),
        ("trash ", "empty ls restore"),
        ("quota set /a --fi", "--files"),
        ("mount s", ""),
    ],
)
def test_bash_completes_commands_and_flags(env, line, expected):
    script = """
    source <(pcache completion bash)
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    _pcache; echo "${COMPREPLY[*]}"
    """
    assert (
        run("bash", "-c", script, "bash", "pcache", *line.split(" "), env=env).stdout
        == f"{expected}\n"
    )


def test_the_man_page_has_every_command(pcache):
    page = pcache("manual").stdout
    commands = [
        line.split("  ")[1]
        for line in pcache("--help").stdout.splitlines()
        if line.startswith("  ")
    ]
    assert page.count("\n.SS ") == len(commands)
    assert "neither bash nor zsh" in pcache("completion", "csh", check=False).stderr
