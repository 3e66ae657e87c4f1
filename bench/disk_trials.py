"""Reads of a cache that is four times the memory limit, beside fio on the cache's own files."""

import json
import os
import random
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from bench.cluster_trials import ClusterTrial, Figures, Rig
from bench.data import MIB, SMALL_BYTES, Part
from bench.dataset_trials import run_reader
from bench.rows import FIO, PLAIN_READS
from bench.systems import PCACHE
from bench.trials import GB
from tests.e2e.support.confinement import (
    WITHOUT_IO_URING,
    bytes_in_memory,
    drop_from_memory,
    memory_limit,
)
from tests.e2e.support.mount import Mount

CACHE_OVER_MEMORY = 4
PACK_BYTES = 64 * MIB
READERS = 4
# The disk's speed drifts by more than the two sides differ, so they take many short turns.
TURNS = 5


def limit_of(rig: Rig) -> int:
    return max(rig.data.sizes.large_bytes // 2, 256 * MIB)


def fio(launcher: Sequence[str], files: Sequence[Path], *options: str) -> float:
    """Bytes a second, with direct I/O."""
    command = [*launcher, "fio", "--name=read", "--readonly", "--direct=1", "--ioengine=io_uring"]
    command += ["--invalidate=0", "--group_reporting", "--output-format=json", *options]
    # By their names alone, since fio limits the length of the list.
    command.append("--filename=" + ":".join(file.name for file in files))
    report = json.loads(subprocess.check_output(command, cwd=files[0].parent))
    return float(report["jobs"][0]["read"]["bw_bytes"])


@contextmanager
def on_disk_only(
    rig: Rig, origin: Path, fill: Callable[[Mount], None], launcher: Sequence[str]
) -> Iterator[tuple[Mount, list[Path]]]:
    """A mount under `launcher` whose cache has been filled, and the cache's files."""
    flags = ["--memory", "512M", "--cache-size", "8G"]
    with (
        tempfile.TemporaryDirectory(dir=rig.work) as home,
        closing(Mount(rig.binary, Path(home), str(origin), flags, os.environ, 900)) as fs,
    ):
        fill(fs.start())
        fs.umount()
        files = sorted(fs.state.glob("**/pcache.data/*.blob"))
        drop_from_memory(*files)
        fs.launcher = launcher
        yield fs.start(), files
        if fs.status()["cache"]["miss_bytes"] > MIB:
            raise RuntimeError("what should have come from the cache came from the origin")


def in_turns(row: str, sides: Mapping[str, Callable[[], float]]) -> Figures:
    for _ in range(TURNS):
        for name, measure in sides.items():
            yield row, name, measure()


def large_reads(rig: Rig) -> Figures:
    limit = limit_of(rig)
    part = Part("on-disk", [f"{number}.bin" for number in range(CACHE_OVER_MEMORY)], limit)
    original = rig.local_copy(part)

    def warm(fs: Mount) -> None:
        fs.run("warm", fs, timeout=600)

    with (
        memory_limit(limit) as launcher,
        on_disk_only(rig, original, warm, launcher) as (fs, files),
    ):

        def stream(directory: Path) -> float:
            return run_reader("stream", directory, original, launcher=launcher)["rate"] / GB

        sequential = ("--rw=read", "--bs=1M", "--iodepth=8", "--file_service_type=sequential")
        sides = {
            FIO: lambda: fio(launcher, files, *sequential) / GB,
            PCACHE: lambda: stream(fs.path),
        }
        yield from in_turns("disk-large", sides)

        # A file that the job has read once, and will want again.
        own = fs.state.with_name("own")
        with own.open("wb") as file:
            file.write(random.randbytes(limit // 4))
        for name, directory in ((PCACHE, fs.path), (PLAIN_READS, original)):
            drop_from_memory(own, *original.iterdir())
            subprocess.run([*launcher, "cat", own], stdout=subprocess.DEVNULL, check=True)
            stream(directory)
            yield "disk-spares", name, 100 * bytes_in_memory(own) / own.stat().st_size


def write_archives(directory: Path, total_bytes: int) -> None:
    """Each member ends with its own name."""
    directory.mkdir(parents=True)
    for pack in range(total_bytes // PACK_BYTES):
        dice = random.Random(pack)
        with (directory / f"{pack}.tar").open("wb") as archive:
            for number in range(PACK_BYTES // SMALL_BYTES):
                member = tarfile.TarInfo(f"{pack}/{number}")
                member.size = SMALL_BYTES
                name = member.name.encode()
                archive.write(member.tobuf() + dice.randbytes(SMALL_BYTES - len(name)) + name)
            archive.write(bytes(2 * tarfile.BLOCKSIZE))


def batched_reads(row: str, forbidding: Sequence[str], rig: Rig) -> Figures:
    limit, seconds = limit_of(rig), rig.data.sizes.cap_seconds / 2
    origin = rig.data.root / "archives"
    if not origin.exists():
        write_archives(origin / "tars", CACHE_OVER_MEMORY * limit)

    def import_and_warm(fs: Mount) -> None:
        shutil.rmtree(origin / ".pcache", ignore_errors=True)
        fs.run("dataset", "import", "set", fs / "tars", timeout=600)
        fs.run("warm", fs / ".datasets/set/v1", timeout=600)

    with (
        memory_limit(limit) as launcher,
        on_disk_only(rig, origin, import_and_warm, [*launcher, *forbidding]) as (fs, files),
    ):
        packs = [file for file in files if file.stat().st_size > PACK_BYTES]
        options = ["--rw=randread", f"--bs={SMALL_BYTES}", "--iodepth=256", f"--numjobs={READERS}"]
        options += [
            "--file_service_type=random",
            "--randrepeat=0",
            f"--runtime={seconds * 1000:.0f}ms",
        ]
        shuffle = ("shuffle", fs, "set", READERS, seconds)
        sides = {
            FIO: lambda: fio(launcher, packs, *options) / SMALL_BYTES,
            PCACHE: lambda: run_reader(*shuffle, launcher=launcher)["rate"],
        }
        yield from in_turns(row, sides)


DISK_TRIALS = {
    "disk-large": ClusterTrial(large_reads),
    "disk-batches": ClusterTrial(partial(batched_reads, "disk-batches", [])),
    "disk-threads": ClusterTrial(partial(batched_reads, "disk-threads", WITHOUT_IO_URING)),
}
