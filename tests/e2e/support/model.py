"""Random file operations, applied alike to a mount and to a local directory that models it."""

import contextlib
import errno
import mmap
import os
import random
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .data import KIB, MIB, content, digest
from .mount import Mount

# Few names, shared by files and directories, so that operations collide.
_NAMES = ["a", "b", "c", "d", "e", "f g", "_SUCCESS"]
_SIZES = [0, 1, 100, 4 * KIB, 5000, 70 * KIB, 300 * KIB, MIB + 1, 5 * MIB]
_SIZE_WEIGHTS = [2, 2, 6, 3, 4, 3, 2, 1, 1]
_MOST_HANDLES = 4
# Times that the model sets lie before this; those that the clock gives lie after it.
_SET_TIMES_END_NS = 10**18


def cold_tree(chance: random.Random) -> dict[str, bytes]:
    """What the origin holds before the mount."""
    paths = ["a/a", "a/b", "a/c/a", "a/c/d/e", "b/a", "b/c/a", "b/c/b", "b/f g", "c", "d", "e/e/e"]
    files = {path: content(chance.choices(_SIZES, _SIZE_WEIGHTS)[0], path) for path in paths}
    return files | {"a/e": content(6 * MIB)}


def _walk(root: Path, below: str = "") -> Iterator[tuple[str, os.stat_result]]:
    for name in sorted(os.listdir(root / below)):
        path = f"{below}{name}"
        status = (root / path).lstat()
        yield path, status
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(root, f"{path}/")


def _describe_status(status: os.stat_result, links: bool = True) -> dict[str, object]:
    facts: dict[str, object] = {"mode": stat.filemode(status.st_mode)}
    if stat.S_ISREG(status.st_mode):
        facts["size"] = status.st_size
        facts["mtime"] = status.st_mtime_ns if status.st_mtime_ns < _SET_TIMES_END_NS else "recent"
    if links and not stat.S_ISDIR(status.st_mode):
        facts["links"] = status.st_nlink
    return facts


def _xattrs(path: Path) -> dict[str, bytes]:
    return {name: os.getxattr(path, name) for name in os.listxattr(path) if name[:5] == "user."}


def describe_tree(root: Path, links: bool = True) -> dict[str, dict[str, object]]:
    """All that must match, by path. `links` includes which names are one file."""
    tree, first_names = {}, {}
    for path, status in _walk(root):
        facts = tree[path] = _describe_status(status, links)
        if links:
            facts["first name"] = first_names.setdefault(status.st_ino, path)
        if stat.S_ISLNK(status.st_mode):
            facts["target"] = os.readlink(root / path)
        else:
            facts["xattrs"] = _xattrs(root / path)
        if stat.S_ISREG(status.st_mode):
            facts["content"] = digest((root / path).read_bytes())
    return tree


def _outcome(call: Callable, argument: object) -> object:
    try:
        return call(argument)
    except OSError as error:
        return errno.errorcode[error.errno]


@contextlib.contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _read_all(descriptor: int) -> str:
    return digest(os.pread(descriptor, 64 * MIB, 0))


@dataclass
class _Handle:
    label: str
    local: int
    mounted: int
    # For a read-only handle, which may pass through and so keep showing what it opened.
    snapshot: str | None


class Model:
    """Each `step` prints one operation, performs it on both sides and compares the outcomes.

    With `share` it keeps to that directory of both, and leaves the daemon running for the others.
    """

    def __init__(self, fs: Mount, local: Path, chance: random.Random, share: str = "") -> None:
        self._fs = fs
        self._share = share
        self._mounted = fs / share
        self._local = local / share
        self._chance = chance
        self._handles: list[_Handle] = []
        self._steps = 0
        self._passthrough = fs.status()["mount"]["passthrough"]
        self._weights = {
            self._create: 10,
            self._change_by_path: 12,
            self._read: 8,
            self._look: 8,
            self._rename: 10,
            self._swap: 2,
            self._unlink: 5,
            self._mkdir: 5,
            self._rmdir: 3,
            self._symlink: 2,
            self._hard_link: 2,
            self._chmod: 2,
            self._utime: 2,
            self._xattr: 3,
            self._open: 5,
            self._use_handle: 12,
            self._close: 3,
            self._command: 5,
            self._restart: 0 if share else 1,
            self._compare_trees: 0.3,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *_details: object) -> None:
        self._close_all(mount_is_dead=failure is not None)

    def step(self) -> None:
        self._steps += 1
        self._chance.choices(list(self._weights), list(self._weights.values()))[0]()

    def _note(self, text: str) -> None:
        print(f"{self._share}{self._steps:4} {text}\n", end="")

    def _both(self, text: str, call: Callable, sides: tuple | None = None) -> None:
        """Calls `call` with each root, or with each of `sides`."""
        local, mounted = sides or (self._local, self._mounted)
        expected = _outcome(call, local)
        self._note(text if expected is None else f"{text} -> {expected}")
        assert _outcome(call, mounted) == expected, f"step {self._steps}: {text}"

    # Choosing arguments. Now and then a choice is of the wrong kind, to compare the errors.

    def _existing(self, is_kind: Callable[[int], bool] = bool) -> str:
        paths = [path for path, status in _walk(self._local) if is_kind(status.st_mode)]
        if not paths or self._chance.random() < 0.05:
            return self._any_name()
        return self._chance.choice(paths)

    def _any_name(self) -> str:
        parents = [f"{path}/" for path, s in _walk(self._local) if stat.S_ISDIR(s.st_mode)]
        return self._chance.choice(["", *parents]) + self._chance.choice(_NAMES)

    def _size(self) -> int:
        return self._chance.choices(_SIZES, _SIZE_WEIGHTS)[0]

    def _change(self) -> tuple[str, Callable[[int], object]]:
        """Something to do to a descriptor that is open for writing."""
        offset, data = self._size(), content(self._size() or 1, self._steps)

        def append(descriptor: int) -> int:
            os.lseek(descriptor, 0, os.SEEK_END)
            return os.write(descriptor, data)

        def resize(descriptor: int) -> None:
            os.ftruncate(descriptor, offset + (os.fstat(descriptor).st_size == offset))

        def store(descriptor: int) -> None:
            length = min(len(data), os.fstat(descriptor).st_size - offset)
            if length > 0:
                with mmap.mmap(descriptor, 0) as mapping:
                    mapping[offset : offset + length] = data[:length]
                    mapping.flush()

        return self._chance.choice(
            [
                (f"write {len(data)} at {offset}", lambda fd: os.pwrite(fd, data, offset)),
                (f"append {len(data)}", append),
                (f"truncate to {offset}", resize),
                (f"store {len(data)} at {offset} through a mapping", store),
            ]
        )

    # Operations by path.

    def _create(self) -> None:
        path, data = self._any_name(), content(self._size(), self._steps)
        flag = self._chance.choice(["O_TRUNC", "O_TRUNC", "O_EXCL", "O_APPEND"])

        def create(root: Path) -> None:
            with _opened(root / path, os.O_WRONLY | os.O_CREAT | getattr(os, flag)) as descriptor:
                os.write(descriptor, data)

        self._both(f"create {path!r} {flag} with {len(data)}", create)

    def _change_by_path(self) -> None:
        path, (text, change) = self._existing(stat.S_ISREG), self._change()

        def apply(root: Path) -> object:
            with _opened(root / path, os.O_RDWR) as descriptor:
                return change(descriptor)

        self._both(f"{path!r}: {text}", apply)

    def _read(self) -> None:
        path, offset = self._existing(lambda mode: not stat.S_ISDIR(mode)), self._size()
        length = self._chance.choice([self._size(), 64 * MIB])

        def read(root: Path) -> str:
            with _opened(root / path, os.O_RDONLY) as descriptor:
                return digest(os.pread(descriptor, length, offset))

        self._both(f"read {length} at {offset} of {path!r}", read)

    def _look(self) -> None:
        if self._chance.random() < 0.5:
            path = self._any_name()
            self._both(f"lstat {path!r}", lambda root: _describe_status((root / path).lstat()))
        else:
            path = self._chance.choice(["", *[self._existing(stat.S_ISDIR)] * 3])
            self._both(f"list {path!r}", lambda root: sorted(os.listdir(root / path)))

    def _move(self, source: str, target: str) -> None:
        def rename(root: Path) -> bool:
            number = (root / source).lstat().st_ino
            (root / source).rename(root / target)
            moved = _outcome(lambda path: path.lstat().st_ino, root / target)
            return moved == number

        self._both(f"rename {source!r} to {target!r}", rename)

    def _rename(self) -> None:
        self._move(self._existing(), self._any_name())

    def _swap(self) -> None:
        first, second = self._existing(), self._existing()
        for source, target in [(first, "spare"), (second, first), ("spare", second)]:
            self._move(source, target)

    def _unlink(self) -> None:
        path = self._existing(lambda mode: not stat.S_ISDIR(mode))
        self._both(f"unlink {path!r}", lambda root: (root / path).unlink())

    def _mkdir(self) -> None:
        path = self._any_name()
        self._both(f"mkdir {path!r}", lambda root: (root / path).mkdir())

    def _rmdir(self) -> None:
        path = self._existing(stat.S_ISDIR)
        self._both(f"rmdir {path!r}", lambda root: (root / path).rmdir())

    def _symlink(self) -> None:
        # No target has "..", so wherever a link is moved it stays inside the tree.
        path, target = self._any_name(), self._chance.choice([*_NAMES, "a/b"])
        self._both(f"symlink {path!r} to {target!r}", lambda root: (root / path).symlink_to(target))

    def _hard_link(self) -> None:
        source, path = self._existing(stat.S_ISREG), self._any_name()
        self._both(f"link {source!r} as {path!r}", lambda root: os.link(root / source, root / path))

    def _chmod(self) -> None:
        path, mode = self._existing(), self._chance.choice([0o700, 0o750, 0o755, 0o777])
        self._both(f"chmod {mode:o} {path!r}", lambda root: (root / path).chmod(mode))

    def _utime(self) -> None:
        path, time = self._existing(stat.S_ISREG), self._chance.randrange(_SET_TIMES_END_NS)
        self._both(f"utime {path!r} {time}", lambda root: os.utime(root / path, ns=(time, time)))

    def _xattr(self) -> None:
        path, name = self._existing(), self._chance.choice(["user.x", "user.y"])
        value = b"%d" % self._steps
        text, call = self._chance.choice(
            [
                (f"set {name}", lambda root: os.setxattr(root / path, name, value)),
                (
                    f"add {name}",
                    lambda root: os.setxattr(root / path, name, value, os.XATTR_CREATE),
                ),
                (f"remove {name}", lambda root: os.removexattr(root / path, name)),
                ("get xattrs", lambda root: _xattrs(root / path)),
            ]
        )
        self._both(f"{path!r}: {text}", call)

    # Handles, which stay open while their files are renamed, replaced and unlinked.

    def _open(self) -> None:
        if len(self._handles) == _MOST_HANDLES:
            self._close()
        path, writable = self._existing(stat.S_ISREG), self._chance.random() < 0.7
        if not writable and not (self._local / path).is_file():
            return
        descriptors = []
        flags = os.O_RDWR | os.O_CREAT if writable else os.O_RDONLY
        label = f"#{self._steps}"
        self._both(
            f"open {path!r} for {'writing' if writable else 'reading'} as {label}",
            lambda root: descriptors.append(os.open(root / path, flags, 0o644)),
        )
        if descriptors:
            snapshot = None if writable else _read_all(descriptors[0])
            self._handles.append(_Handle(label, *descriptors, snapshot))

    def _use_handle(self) -> None:
        if not self._handles:
            return
        handle = self._chance.choice(self._handles)
        if handle.snapshot is not None:
            self._note(f"{handle.label}: read")
            allowed = [_read_all(handle.local), *([handle.snapshot] if self._passthrough else [])]
            assert _read_all(handle.mounted) in allowed, f"step {self._steps}"
            return
        others = [
            ("read", _read_all),
            ("fsync", os.fsync),
            ("fstat", lambda descriptor: _describe_status(os.fstat(descriptor))),
        ]
        text, call = self._chance.choice([*[self._change()] * 4, *others])
        self._both(f"{handle.label}: {text}", call, (handle.local, handle.mounted))

    def _close(self) -> None:
        if self._handles:
            handle = self._handles.pop(self._chance.randrange(len(self._handles)))
            self._both(f"{handle.label}: close", os.close, (handle.local, handle.mounted))

    def _close_all(self, mount_is_dead: bool = False) -> None:
        while self._handles and not mount_is_dead:
            self._close()
        while self._handles:
            handle = self._handles.pop()
            os.close(handle.local)
            with contextlib.suppress(OSError):
                os.close(handle.mounted)

    # What must make no difference.

    def _command(self) -> None:
        commands = [["persist"], ["evict"], ["refresh"], ["persist", "refresh", "evict"]]
        for command in self._chance.choice(commands):
            self._note(f"pcache {command}")
            self._fs.run(
                command, self._mounted, *(["--timeout", "30s"] if command == "persist" else [])
            )

    def _restart(self) -> None:
        # Looking lists every directory, so half the restarts leave cold ones cold.
        numbers = self._inode_numbers() if self._chance.random() < 0.5 else None
        if self._chance.random() < 0.5:
            self._close_all()
            self._note("umount, and mount again")
            self._fs.umount("--timeout", "30s")
        else:
            self._note("fsync every handle, SIGKILL, and mount again")
            for handle in self._handles:
                os.fsync(handle.mounted)
            self._fs.freeze_and_kill()
            self._close_all(mount_is_dead=True)
        self._fs.start()
        assert numbers is None or self._inode_numbers() == numbers

    def _inode_numbers(self) -> dict[str, int]:
        return {path: status.st_ino for path, status in _walk(self._mounted)}

    def _compare_trees(self) -> None:
        self._note("compare the trees")
        assert describe_tree(self._mounted) == describe_tree(self._local)
