"""The files that are read: how large they are, and a local copy to check readers against."""

import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

SMALL_BYTES = 16 * KIB
SHARD_BYTES = MIB
LARGE_NAME = "model.bin"


@dataclass(frozen=True)
class Sizes:
    large_bytes: int
    folders: int
    files_a_folder: int
    shards: int
    written_files: int
    # A slow system stops after this long, and is credited with its rate until then.
    cap_seconds: float
    # For a cluster.
    load_seconds: float
    persisted_files: int


FULL = Sizes(
    GIB,
    folders=100,
    files_a_folder=100,
    shards=640,
    written_files=3000,
    cap_seconds=3,
    load_seconds=6,
    persisted_files=1_000_000,
)
QUICK = Sizes(
    32 * MIB,
    folders=5,
    files_a_folder=40,
    shards=160,
    written_files=100,
    cap_seconds=1,
    load_seconds=0.5,
    persisted_files=480,
)


def small_names(folders: int, files_a_folder: int) -> list[str]:
    """Named as ImageNet's files are."""
    numbers = random.Random(0)
    return [
        f"n{1440764 + 37 * folder:08}/n{1440764 + 37 * folder:08}_{number}.JPEG"
        for folder in range(folders)
        for number in numbers.sample(range(100_000), files_a_folder)
    ]


def write_random(path: Path, size: int) -> None:
    """Incompressible, and decided by the file's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    source = random.Random(path.name)
    with path.open("wb") as file:
        for offset in range(0, size, MIB):
            file.write(source.randbytes(min(MIB, size - offset)))


@dataclass(frozen=True)
class Part:
    """Files of one size, under one prefix of the bucket."""

    prefix: str
    names: list[str]
    file_bytes: int

    def write(self, root: Path) -> None:
        for name in self.names:
            write_random(root / self.prefix / name, self.file_bytes)


@dataclass(frozen=True)
class Data:
    root: Path
    sizes: Sizes

    @cached_property
    def large(self) -> Part:
        return Part("large", [LARGE_NAME], self.sizes.large_bytes)

    @cached_property
    def small(self) -> Part:
        names = small_names(self.sizes.folders, self.sizes.files_a_folder)
        return Part("small", names, SMALL_BYTES)

    @cached_property
    def shards(self) -> Part:
        return Part("shards", [f"{i:05}.tar" for i in range(self.sizes.shards)], SHARD_BYTES)
