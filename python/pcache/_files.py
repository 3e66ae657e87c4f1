"""Open files, as Python's own io classes over the C API."""

import contextlib
import errno
import io
import operator
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

from pcache import _native

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

    from pcache.fsspec import PCacheFileSystem


class RawFile(io.RawIOBase):
    """Adds a position to a handle. `mode` is one of open()'s, without "b"."""

    def __init__(self, handle: _native.File, name: str, mode: str) -> None:
        self.handle = handle
        self.name = name
        self.mode = f"{mode[0]}b{mode[1:]}"
        self._position = handle.stat().size if "a" in mode else 0

    def readable(self) -> bool:
        return "r" in self.mode or "+" in self.mode

    def writable(self) -> bool:
        return self.mode != "rb"

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = operator.index(offset)
        if whence == os.SEEK_CUR:
            position += self._position
        elif whence == os.SEEK_END:
            position += self.handle.stat().size
        elif whence != os.SEEK_SET:
            raise ValueError(f"whence value {whence} is not supported")
        if position < 0:
            raise OSError(errno.EINVAL, "cannot seek to before the start", self.name)
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        [count] = self.handle.read_into([(self._position, buffer)])
        self._position += count
        return count

    def readall(self) -> bytes:
        left = max(self.handle.stat().size - self._position, 0)
        [data] = self.handle.read([(self._position, left)])
        self._position += len(data)
        return data

    def write(self, data: "ReadableBuffer") -> int:
        if "a" in self.mode:
            self._position = self.handle.stat().size
        count = self.handle.write(self._position, data)
        self._position += count
        return count

    def truncate(self, size: int | None = None) -> int:
        size = self._position if size is None else _offset(size)
        self.handle.truncate(size)
        return size

    def close(self) -> None:
        try:
            self.handle.close()
        finally:
            super().close()


class File(io.BufferedIOBase):
    """What a file of the fsspec file system has besides the usual methods."""

    raw: RawFile
    fs: "PCacheFileSystem"
    path: str

    @property
    def size(self) -> int:
        self._empty_buffer()
        return self.raw.handle.stat().size

    def read_ranges(self, ranges: Iterable[tuple[SupportsIndex, "WriteableBuffer"]]) -> list[int]:
        """Fills each buffer from its offset, in one call that fetches in parallel.

        Returns the counts, which are short only at the end of the file. The position stays where
        it is, and threads may do this at once.
        """
        if not self.readable():
            raise io.UnsupportedOperation("the file is not open for reading")
        self._empty_buffer()
        return self.raw.handle.read_into([(_offset(offset), into) for offset, into in ranges])

    def _empty_buffer(self) -> None:
        """Hands what has been written to the library."""


class Reader(File, io.BufferedReader):  # type: ignore[misc]
    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.fs, self.path, self.tell())


class _Writable(File):
    def flush(self) -> None:
        """Makes the writes visible everywhere, and safe from the death of any process."""
        self._empty_buffer()
        self.raw.handle.flush()

    def sync(self) -> None:
        """Makes them safe from a power failure too, as os.fsync does."""
        self._empty_buffer()
        self.raw.handle.sync()

    def commit(self) -> None:
        """For a transaction: gives the file its name."""
        self.close()
        if self.raw.name != self.path:
            self.fs._client.rename(self.raw.name, self.path)
            self.raw.name = self.path

    def discard(self) -> None:
        """For a transaction: removes the file, unless it has its name."""
        with contextlib.suppress(OSError):
            self.close()
        if self.raw.name != self.path:
            with contextlib.suppress(FileNotFoundError):
                self.fs._client.unlink(self.raw.name)


class Writer(_Writable, io.BufferedWriter):  # type: ignore[misc]
    def _empty_buffer(self) -> None:
        io.BufferedWriter.flush(self)


class Updater(_Writable, io.BufferedRandom):  # type: ignore[misc]
    def _empty_buffer(self) -> None:
        io.BufferedRandom.flush(self)


def _offset(given: SupportsIndex) -> int:
    if (offset := operator.index(given)) < 0:
        raise ValueError(f"the offset {offset} is negative")
    return offset


def _reopen(fs: "PCacheFileSystem", path: str, position: int) -> File:
    file = fs._open(path)
    file.seek(position)
    return file
