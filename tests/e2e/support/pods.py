"""Processes that see only what a pod would."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .netns import Host
from .python import PROGRAMS, torch_python

IMAGE = "/opt/pcache"
IMAGE_ENV = {"PATH": f"{IMAGE}/bin:/usr/bin:/usr/sbin", "HOME": "/tmp"}
_TRAINER = 1000
_WRITE = """
import sys
with open(sys.argv[1], "wb", buffering=0) as file:
    for line in sys.stdin:
        print(file.write(bytes.fromhex(line)), flush=True)
"""


def container_command(
    home: Path, binary: Path, mounts: Sequence[Sequence[object]], **spec: Any
) -> list[str]:
    """A mount is a source, a path and, optionally, a propagation and whether it is read-only."""
    (home / "root").mkdir(parents=True, exist_ok=True)
    image = [[binary.parents[1], IMAGE, "None", True], *mounts]
    spec |= {"root": home / "root", "mounts": image}
    return [
        sys.executable,
        "-I",
        "-S",
        str(PROGRAMS / "container.py"),
        json.dumps(spec, default=str),
    ]


def run_in_pod(
    home: Path,
    binary: Path,
    host: Host,
    volumes: Mapping[str, Path],
    *command: object,
    check: bool = True,
) -> subprocess.CompletedProcess:
    """Not as root, and with no credential. It has PyTorch, pcache, and the tests' /programs."""
    python = Path(torch_python()).parents[1]
    package = binary.parents[1] / "python/pcache"
    # A build's package may be links into the source tree.
    sources = {path.resolve().parent for path in package.iterdir() if path.is_symlink()}
    mounts = [[path, path] for path in (python, binary.parents[1] / "lib", *sorted(sources))] + [
        [PROGRAMS, "/programs"]
    ]
    mounts += [[source, path] for path, source in volumes.items()]
    env = IMAGE_ENV | {"PYTHONPATH": f"{IMAGE}/python", "OMP_NUM_THREADS": "1", "USER": "trainer"}
    env["PATH"] = f"{python}/bin{os.pathsep}{env['PATH']}"
    words = container_command(
        home, binary, mounts, command=list(map(str, command)), env=env, user=_TRAINER
    )
    done = subprocess.run(
        [*host.launcher, *words], capture_output=True, text=True, timeout=150, check=False
    )
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


@contextlib.contextmanager
def writer_of(path: Path) -> Iterator[Callable[[bytes], None]]:
    """Another process keeps it open. If this one did, it could not fork while the mount waits."""
    command = [sys.executable, "-I", "-S", "-c", _WRITE, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:

        def write(data: bytes) -> None:
            print(data.hex(), file=job.stdin, flush=True)
            assert int(job.stdout.readline()) == len(data)

        try:
            yield write
        except BaseException:
            job.kill()
            job.returncode = -1  # It may be waiting for a mount that only the fixtures will end.
            raise
    assert job.returncode == 0
