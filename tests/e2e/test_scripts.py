"""scripts/run, which is the first thing that a newcomer types."""

import subprocess
from pathlib import Path

import pytest

_RUN = Path(__file__).resolve().parents[2] / "scripts/run"


@pytest.fixture
def run_script(binary, env, scratch):
    (scratch / "tmp").mkdir()

    def run(*arguments):
        settings = env | {"PCACHE_BIN": str(binary), "TMPDIR": str(scratch / "tmp")}
        return subprocess.run(
            [_RUN, *arguments], env=settings, capture_output=True, text=True, timeout=120
        )

    return run


def test_with_no_arguments_it_trains_checkpoints_and_cleans_up(run_script, scratch):
    done = run_script()
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].endswith("epoch-3.json")
    assert not list((scratch / "tmp").iterdir())
    assert str(scratch) not in Path("/proc/self/mounts").read_text()


def test_with_a_source_it_leaves_a_working_mount(run_script, scratch, pcache):
    origin, point = scratch / "origin", scratch / "mount point"
    origin.mkdir()
    (origin / "hello.txt").write_text("hello")
    try:
        done = run_script(origin, point, "--cache-size", "256M")
        assert done.returncode == 0, done.stderr
        assert "hello.txt" in done.stdout
        assert (point / "hello.txt").read_text() == "hello"
    finally:
        pcache("umount", point, check=False)
