"""The C API, thinly. Every call lets go of the GIL, and a failure is an OSError.

Paths start at the root of the namespace. "Numbers" are the memory of an array of type "I".
"""

from collections.abc import Iterable
from typing import SupportsIndex

from _typeshed import ReadableBuffer, StrOrBytesPath, WriteableBuffer

version: str

class Attributes:
    ino: int
    size: int
    mtime_ns: int
    data_version: int
    mode: int
    uid: int
    gid: int

class Client:
    def __init__(self, options: dict[str, str], /) -> None: ...
    def stat(self, path: str, follow: bool = True) -> Attributes: ...
    def entries(self, path: str, /) -> list[tuple[str, Attributes]]: ...
    def mkdir(self, path: str, mode: int, /) -> None: ...
    def rmdir(self, path: str, /) -> None: ...
    def unlink(self, path: str, /) -> None: ...
    def rename(self, path: str, new_path: str, /) -> None: ...
    def persist(self, path: str, /) -> None: ...

class File:
    def __init__(self, client: Client, path: str, flags: int, mode: int, /) -> None: ...
    def stat(self) -> Attributes: ...
    def read(self, ranges: Iterable[tuple[int, int]], /) -> list[bytes]:
        """Takes offsets and lengths."""

    def read_into(self, ranges: Iterable[tuple[int, WriteableBuffer]], /) -> list[int]: ...
    def write(self, offset: int, data: ReadableBuffer, /) -> int: ...
    def truncate(self, size: int, /) -> None: ...
    def flush(self) -> None: ...
    def sync(self) -> None: ...
    def close(self) -> None:
        """Calls that other threads have begun run to their end."""

class Dataset:
    reference: str
    digest: str
    files: int
    directories: int
    def __init__(self, client: Client, reference: str, /) -> None: ...
    def path(self, index: SupportsIndex, /) -> str: ...
    def find(self, path: StrOrBytesPath, /) -> int: ...
    def directory(self, index: int, /) -> tuple[str, int, int]:
        """Its path, its first file, and how many files are directly in it."""

    def read(self, indexes: Iterable[SupportsIndex], /) -> list[bytes]: ...
    def select(self, first: int, count: int, suffixes: Iterable[str], /) -> bytes:
        """The numbers of the files of this run whose names, in lower case, have such an end."""

    def group_by_pack(self, files: ReadableBuffer | None) -> tuple[bytes, bytes]:
        """Sorts the positions in `files`, or the numbers of all files, by pack.

        Returns them, and where each group starts and the last ends. That last is the empty files.
        """

    def prefetch(self, packs: ReadableBuffer, /) -> None: ...

def shuffle(numbers: WriteableBuffer, seed: int, /) -> None:
    """In place, and the same in every release."""
