"""Tar archives to import, and what a dataset's shelf and history hold."""

import io
import tarfile
from collections.abc import Mapping
from typing import Any

from .bucket import Bucket
from .cluster import Cluster
from .data import read_tree
from .datasets import SHELVES
from .mount import Mount


def tar_of(
    files: Mapping[str, bytes], *more: tarfile.TarInfo, dialect: int = tarfile.PAX_FORMAT
) -> bytes:
    """An archive of `files`, and then of the members in `more`, which have no bytes."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=dialect) as writer:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            writer.addfile(info, io.BytesIO(data))
        for info in more:
            writer.addfile(info)
    return archive.getvalue()


def member(name: str, kind: bytes, target: str = "") -> tarfile.TarInfo:
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.mode = kind, target, 0o755
    return info


def shelf(bucket: Bucket, name: str, ending: str = "") -> list[str]:
    """The keys of a dataset's objects."""
    return [key for key in bucket.all_keys(f"{SHELVES}{name}/") if key.endswith(ending)]


def files_of(fs: Mount, version: str) -> dict[str, bytes]:
    """Reads all of NAME@VERSION through a mount."""
    return read_tree(fs / ".datasets" / version.replace("@", "/"))


def history(pcache: Mount | Cluster, name: str, **options: Any) -> dict[int, list[str]]:
    """The tags of each version, by number."""
    log = pcache.json("dataset", "log", name, **options)
    return {version["version"]: version["tags"] for version in log}


def dataset_names(pcache: Mount | Cluster, **options: Any) -> list[str]:
    return [latest["name"] for latest in pcache.json("dataset", "ls", **options)]


def refusal(pcache: Mount | Cluster, *args: object, status: int = 1, **options: Any) -> str:
    """What `pcache dataset ARGS` says in failing."""
    done = pcache.run("dataset", *args, check=False, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr
