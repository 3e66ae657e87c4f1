"""A labelled dataset with one directory for each class."""

import bisect
import errno
import functools
import io
import itertools
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

import torch.utils.data

from pcache._connection import Options
from pcache._dataset import Dataset

_IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")

# A directory's path, its first file, and how many files it has.
_Directory = tuple[str, int, int]


def _decode_rgb(data: bytes) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(data)).convert("RGB")


class ImageFolder(torch.utils.data.Dataset[tuple[Any, Any]]):
    """Pairs of an image and its class, numbered as torchvision's ImageFolder numbers them.

    `root` is a dataset or a directory of one: "imagenet@v1", "imagenet@v1/train". `decode` makes a
    sample of a file's bytes; by default an RGB image, with Pillow. `is_valid_file` is given paths
    from the top of the dataset, and replaces the choice by `extensions`.
    """

    def __init__(
        self,
        root: str,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
        *,
        decode: Callable[[bytes], Any] = _decode_rgb,
        extensions: str | Sequence[str] = _IMAGE_EXTENSIONS,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        **options: Unpack[Options],
    ) -> None:
        reference, _, top = root.partition("/")
        self.root = root
        self.transform = transform
        self.target_transform = target_transform
        self.decode = decode
        self.files = Dataset(reference, **options)

        directories = self._find_classes(top.strip("/"))
        self.classes = sorted(directories)
        self.class_to_idx = {name: target for target, name in enumerate(self.classes)}

        # Arrays rather than lists of pairs: ten million samples take 40 MB, and forked workers
        # share that memory, since it holds no reference counts.
        self._indexes = array("I")
        self._class_ends = array("Q")
        suffixes = [extensions] if isinstance(extensions, str) else extensions
        suffixes = [suffix.lower() for suffix in suffixes]
        for name in self.classes:
            before = len(self._indexes)
            for _, first, count in sorted(directories[name]):
                if is_valid_file is None:
                    self._indexes.frombytes(self.files._handle.select(first, count, suffixes))
                else:
                    run = range(first, first + count)
                    self._indexes.extend(i for i in run if is_valid_file(self.files.path(i)))
            if len(self._indexes) == before and not allow_empty:
                wanted = "is valid" if is_valid_file else f"ends in {', '.join(suffixes)}"
                cause = f"no file of the class {name!r} {wanted}; allow_empty=True permits that"
                raise FileNotFoundError(errno.ENOENT, cause, root)
            self._class_ends.append(len(self._indexes))

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._sample(index, self.files[self._indexes[index]])

    def __getitems__(self, indexes: Iterable[int]) -> list[tuple[Any, Any]]:
        """What DataLoader calls for a batch."""
        indexes = list(indexes)
        if type(self).__getitem__ is not ImageFolder.__getitem__:
            return [self[index] for index in indexes]  # A subclass makes its own samples.
        batch = self.files.read_batch([self._indexes[index] for index in indexes])
        return [self._sample(index, data) for index, data in zip(indexes, batch, strict=True)]

    def path(self, index: int) -> str:
        """The sample's path from the top of the dataset."""
        return self.files.path(self._indexes[index])

    @functools.cached_property
    def targets(self) -> list[int]:
        """Every sample's class. Made when first asked for, as `samples` is."""
        bounds = itertools.pairwise([0, *self._class_ends])
        return [target for target, (start, end) in enumerate(bounds) for _ in range(start, end)]

    @functools.cached_property
    def samples(self) -> list[tuple[str, int]]:
        """Every sample's path and class."""
        return list(zip(map(self.files.path, self._indexes), self.targets, strict=True))

    def _find_classes(self, top: str) -> dict[str, list[_Directory]]:
        prefix = f"{top}/" if top else ""
        handle = self.files._handle
        found: dict[str, list[_Directory]] = {}
        for directory in map(handle.directory, range(handle.directories)):
            if directory[0] and directory[0].startswith(prefix):
                name = directory[0].removeprefix(prefix).partition("/")[0]
                found.setdefault(name, []).append(directory)
        if not found:
            raise FileNotFoundError(errno.ENOENT, "there is no directory of a class", self.root)
        return found

    def _sample(self, index: int, data: bytes) -> tuple[Any, Any]:
        try:
            sample = self.decode(data)
        except Exception as error:
            error.add_note(f"while decoding {self.path(index)!r} of {self.files.reference}")
            raise
        target: Any = bisect.bisect_right(self._class_ends, index % len(self))
        if self.transform is not None:
            sample = self.transform(sample)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return sample, target
