"""The trials of folded datasets, and the MLPerf-shaped ones."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from bench import accelerators, workloads
from bench.accelerators import Loader, Shape
from bench.data import LARGE_NAME, Data, Part
from bench.systems import EXT4, NO_PASSTHROUGH, PCACHE, Mount, PCache, System
from bench.trials import Figures, Trial, prepare
from bench.workloads import READERS, shuffled


@contextmanager
def mount_folded(system: System, part: Part) -> Iterator[Mount]:
    """A mount of the whole bucket that has `part` as a dataset of that name, and none of its packs.

    The packs go outside the part's own prefix, where other systems would find them.
    """
    assert isinstance(system, PCache)
    if not system.origin.has_objects(f".pcache/datasets/{part.prefix}/"):
        with system.mount("") as mount:
            system.run("dataset", "create", part.prefix, mount.path / part.prefix)
    with system.mount("") as mount:
        system.run("dataset", "import", "--recover", part.prefix, mount.path)
        os.sync()
        yield mount


def run_reader(*arguments: object, launcher: Sequence[str] = ()) -> dict[str, float]:
    command = [*launcher, sys.executable, "-P", "-m", "bench.dataset_reader", *map(str, arguments)]
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    return dict(json.loads(subprocess.check_output(command, env=os.environ | path)))


def folded_files(system: System, data: Data) -> Figures:
    assert isinstance(system, PCache)
    part, seconds = data.small, data.sizes.cap_seconds / 3
    original = prepare(system, data, part)
    with mount_folded(system, part) as mount:
        workloads.touch_free_memory(3 * len(part.names) * part.file_bytes)
        rates = run_reader("batches", mount.path, part.prefix, original, seconds)
        yield "cold-epoch", rates["first"]
        yield "read-batch", rates["warm"]
        os.sync()
        version = mount.path / ".datasets" / part.prefix / "v1"
        launcher = (system.binary, "run", "--")
        yield (
            "preloaded",
            run_reader("files", version, original, seconds, launcher=launcher)["warm"],
        )


def local_files(system: System, data: Data) -> Figures:
    original = prepare(system, data, data.small)
    rate = run_reader("files", original, original, data.sizes.cap_seconds / 3)["warm"]
    yield "read-batch", rate
    yield "preloaded", rate


def cold_files(system: System, data: Data) -> Figures:
    """A peer's first epoch, as in the `cold-small` row."""
    original = prepare(system, data, data.small)
    system.origin.recall(data.small.prefix)
    with system.mount(data.small.prefix) as mount:
        order, cap = shuffled(data.small.names, 1), 4 * data.sizes.cap_seconds
        yield "cold-epoch", workloads.read_files(mount.path, original, order, READERS, cap)[0].rate


def cold_bytes(system: System, data: Data) -> Figures:
    original = prepare(system, data, data.large) / LARGE_NAME
    with system.mount(data.large.prefix) as mount:
        workloads.touch_free_memory(3 * data.large.file_bytes)
        rate = workloads.read_large(mount.path / LARGE_NAME, original).rate
        yield "cold-bytes", rate / data.small.file_bytes


def training(shape: Shape, system: System, data: Data) -> Figures:
    part, seconds = shape.part(data.sizes.large_bytes // 3), data.sizes.cap_seconds / 2
    original = prepare(system, data, part)
    folds = system.name == PCACHE and shape.suits_read_batch
    with mount_folded(system, part) if folds else system.mount(part.prefix) as mount:
        directory = mount.path / part.prefix if folds else mount.path
        workloads.verify_files(directory, original, part.names)  # Which also warms them.
        files = [directory / name for name in part.names]
        doors: dict[str, Loader] = {"its mount": partial(accelerators.read_files, shape, files)}
        if folds:
            doors["`read_batch`"] = partial(accelerators.read_batches, shape, mount.path, original)
        os.sync()
        guesses = {door: accelerators.guess(shape, doors[door], seconds / 4) for door in doors}
        door = max(guesses, key=guesses.__getitem__)
        count = accelerators.most_kept_busy(shape, doors[door], guesses[door], seconds)
        yield (shape.name, count, door) if system.name == PCACHE else (shape.name, count)


def is_peer(system: str) -> bool:
    return system not in (PCACHE, NO_PASSTHROUGH, EXT4)


DATASET_TRIALS = [
    Trial(
        folded_files,
        ("cold-epoch", "read-batch", "preloaded"),
        lambda system: system in (PCACHE, NO_PASSTHROUGH),
    ),
    Trial(local_files, ("read-batch", "preloaded"), lambda system: system == EXT4),
    Trial(cold_files, ("cold-epoch",), lambda system: system == "rclone"),
    # It is too far behind rclone for more rounds to matter.
    Trial(cold_files, ("cold-epoch",), lambda system: system == "s3fs", once=True),
    Trial(cold_bytes, ("cold-bytes",), lambda system: system == PCACHE),
    *(
        Trial(partial(training, shape), (shape.name,), lambda system: system in (PCACHE, EXT4))
        for shape in accelerators.SHAPES
    ),
    # The peers are too far behind for more rounds to matter.
    *(
        Trial(partial(training, shape), (shape.name,), is_peer, once=True)
        for shape in accelerators.SHAPES
    ),
]
