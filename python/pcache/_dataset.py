"""One version of a folded dataset."""

import errno
import os
from collections.abc import Iterable, Iterator
from typing import Any, Self, SupportsIndex, Unpack

from pcache import _native
from pcache._connection import Options, connect_to_dataset

_Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# The digest of each version that this process has opened, for its checkpoints to record.
opened_versions: dict[str, str] = {}


class Dataset:
    """The files of a version, numbered by directory, depth first, and then by name.

    `reference` is "NAME", "NAME@vN" or "NAME@TAG". The object and its pickles stay with the version
    that it meant at first. Threads may share one, and it goes on working after a fork.
    """

    def __init__(self, reference: str, **options: Unpack[Options]) -> None:
        self._options = options
        self._open(reference)

    @property
    def reference(self) -> str:
        """The version, as "NAME@vN"."""
        return self._reference

    @property
    def digest(self) -> str:
        """The digest of the version's content, as `pcache dataset log` shows it."""
        return self._digest

    def __len__(self) -> int:
        return self._handle.files

    def __getitem__(self, key: SupportsIndex | _Path) -> bytes:
        """The whole file with this index or path."""
        index = self.index(key) if isinstance(key, str | bytes | os.PathLike) else key
        return self._handle.read((index,))[0]

    def __iter__(self) -> Iterator[bytes]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, path: _Path) -> bool:
        try:
            self.index(path)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return False
        return True

    def read_batch(self, indexes: Iterable[SupportsIndex]) -> list[bytes]:
        """Whole files, in the order asked. Much faster than reading them one by one."""
        return self._handle.read(indexes)

    def __getitems__(self, indexes: Iterable[SupportsIndex]) -> list[Any]:
        """What PyTorch's DataLoader calls for a batch."""
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indexes]  # A subclass makes its own samples.
        return self.read_batch(indexes)

    def path(self, index: SupportsIndex) -> str:
        """The file's path from the top of the dataset."""
        return self._handle.path(index)

    def index(self, path: _Path) -> int:
        """The opposite of `path`. Raises FileNotFoundError if there is no such file."""
        return self._handle.find(path)

    def close(self) -> None:
        """Lets go of the version, once any reads that other threads have begun are over."""
        self._opened: _native.Dataset | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._reference!r})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._open(self._reference)
        if self._digest != state["_digest"]:
            cause = "this is not the version that was pickled: its content differs"
            raise OSError(errno.ESTALE, cause, self._reference)

    def _open(self, reference: str) -> None:
        self._opened = _native.Dataset(*connect_to_dataset(reference, self._options))
        self._reference = self._opened.reference
        self._digest = self._opened.digest
        opened_versions[self._reference] = self._digest

    @property
    def _handle(self) -> _native.Dataset:
        if (opened := self._opened) is None:
            raise ValueError(f"the dataset {self._reference} is closed")
        return opened
