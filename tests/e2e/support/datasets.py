"""Making datasets, and looking at what they leave in a bucket."""

import io
import tarfile
from typing import Any

from .bucket import Bucket
from .cluster import Cluster
from .data import content
from .mount import Mount

SHELVES = ".pcache/datasets/"
PACKS = f"{SHELVES}*.tar"  # For the proxy.
PACKS_AT_ONCE = 3  # How many a fold uploads.


def samples(count: int, size: int = 3000, classes: int = 3, seed: str = "") -> dict[str, bytes]:
    """An image and a label for each sample, by relative path."""
    files = {}
    for number in range(count):
        stem = f"class{number % classes}/{number:05}"
        files[f"{stem}.jpg"] = content(size + number % 100, seed + stem)
        files[f"{stem}.cls"] = str(number % classes).encode()
    return files


def under(prefix: str, files: dict[str, bytes]) -> dict[str, bytes]:
    """The same files, in the directory `prefix`."""
    return {f"{prefix}/{name}": data for name, data in files.items()}


def fold(pcache: Mount | Cluster, name: str, path: object, *flags: object, **options: Any) -> dict:
    """Runs `dataset create`, and returns its job, whose `versions` is `["NAME@vN"]`."""
    return pcache.json("dataset", "create", name, path, *flags, **options)


def packs_in(bucket: Bucket, name: str) -> dict[str, bytes]:
    """The tar archives of a dataset, by key."""
    keys = bucket.all_keys(f"{SHELVES}{name}/")
    return {key: bucket.get(key) for key in keys if key.endswith(".tar")}


def count_notes(bucket: Bucket) -> int:
    """How many objects unfinished folds would not store again."""
    return sum(key.endswith(".note") for key in bucket.all_keys(SHELVES))


def members_of(pack: bytes) -> dict[str, bytes]:
    """The files in an archive, in its order, as Python's own reader sees them."""
    with tarfile.open(fileobj=io.BytesIO(pack), mode="r:") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}
