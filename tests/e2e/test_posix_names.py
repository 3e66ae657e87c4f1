"""Names, links, directories and attributes behave as on a local disk."""

import ctypes
import errno
import os
import socket
import stat
import subprocess

import pytest

from support import in_background, wait_until, write_tree

AT_FDCWD = -100
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
NOBODY = 65534

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="NOT RUN: acting as others needs root")


@pytest.fixture
def fs(mount):
    return mount()


def errno_of(function, *args):
    with pytest.raises(OSError) as caught:
        function(*args)
    return caught.value.errno


def rename2(old, new, flags):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(AT_FDCWD, bytes(old), AT_FDCWD, bytes(new), flags) != 0:
        raise OSError(ctypes.get_errno(), "renameat2")


def as_nobody(script, directory):
    return subprocess.run(
        ["/bin/sh", "-c", script],
        cwd=directory,
        user=NOBODY,
        group=NOBODY,
        extra_groups=[],
        capture_output=True,
        check=False,
    )


class Stream:
    """opendir and its relatives, which Python does not offer."""

    _NAME_OFFSET = 19

    def __init__(self, path):
        self._libc = ctypes.CDLL(None)
        self._libc.opendir.restype = self._libc.readdir.restype = ctypes.c_void_p
        self._libc.telldir.restype = ctypes.c_long
        self._handle = ctypes.c_void_p(self._libc.opendir(bytes(path)))

    def __iter__(self):
        while entry := self._libc.readdir(self._handle):
            yield ctypes.string_at(entry + self._NAME_OFFSET).decode()

    def tell(self):
        return self._libc.telldir(self._handle)

    def seek(self, position):
        self._libc.seekdir(self._handle, ctypes.c_long(position))

    def rewind(self):
        self._libc.rewinddir(self._handle)

    def close(self):
        self._libc.closedir(self._handle)


def test_rename_replaces_moves_and_refuses_as_posix_says(fs):
    for name in ["empty", "full/inner"]:
        (fs / name).mkdir(parents=True)
    (fs / "a").write_text("a")
    (fs / "b").write_text("b")
    assert errno_of(rename2, fs / "a", fs / "b", RENAME_NOREPLACE) == errno.EEXIST
    assert errno_of(rename2, fs / "a", fs / "b", RENAME_EXCHANGE) == errno.EINVAL
    assert errno_of(os.rename, fs / "empty", fs / "full") == errno.ENOTEMPTY
    assert errno_of(os.rmdir, fs / "full") == errno.ENOTEMPTY

    with (fs / "b").open() as replaced:
        os.rename(fs / "a", fs / "b")
        assert replaced.read() == "b"
    rename2(fs / "b", fs / "full/inner/c", RENAME_NOREPLACE)
    os.rename(fs / "full", fs / "empty")
    assert os.listdir(fs) == ["empty"]
    assert (fs / "empty/inner/c").read_text() == "a"


def test_a_name_that_is_replaced_again_and_again_can_always_be_opened(fs):
    (fs / "latest").write_text("x")

    def replace(temporary):
        for _ in range(300):
            temporary.write_text("x")
            temporary.rename(fs / "latest")

    writers = [in_background(replace, fs / name) for name in "ab"]

    def read():
        while not all(writer.done() for writer in writers):
            assert (fs / "latest").read_text() == "x"
            assert (fs / "latest").stat().st_size == 1

    for task in [in_background(read) for _ in range(3)] + writers:
        task.result(timeout=120)


def test_a_lock_file_that_comes_and_goes_can_always_be_created(fs):
    def churn():
        for _ in range(400):
            os.close(os.open(fs / "lock", os.O_CREAT | os.O_RDWR | os.O_TRUNC))
            (fs / "lock").unlink(missing_ok=True)

    for task in [in_background(churn) for _ in range(4)]:
        task.result(timeout=120)


def test_a_working_directory_follows_its_rename_and_can_be_removed(fs):
    (fs / "old").mkdir()
    script = (
        "mv ../old ../new && sleep 0.2 && echo x > f && env pwd -P && rm f && rmdir ../new && ls"
    )
    printed = subprocess.check_output(["/bin/sh", "-c", script], cwd=fs / "old", text=True)
    assert printed == f"{fs / 'new'}\n"


def test_hard_links_are_one_file(fs):
    (fs / "a").write_text("one")
    os.link(fs / "a", fs / "b")
    with (fs / "a").open("rb", buffering=0) as reader:
        assert reader.read() == b"one"
        with (fs / "b").open("a") as writer:
            writer.write(" two")
        assert reader.read() == b" two"

    fs.remount()
    assert os.path.samefile(fs / "a", fs / "b")
    assert (fs / "b").stat().st_nlink == 2
    (fs / "a").unlink()
    assert (fs / "b").stat().st_nlink == 1
    assert (fs / "b").read_text() == "one two"


def test_symbolic_links_pipes_sockets_and_any_bytes_as_names(fs):
    odd = os.fsdecode(b"\xff\n ,\\")
    (fs / odd).write_text("odd")
    (fs / "link").symlink_to(odd)
    os.mkfifo(fs / "pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(fs / "socket"))

    fs.remount()
    assert sorted(os.listdir(fs)) == sorted([odd, "link", "pipe", "socket"])
    assert (os.readlink(fs / "link"), (fs / "link").read_text()) == (odd, "odd")
    assert (fs / "pipe").is_fifo() and (fs / "socket").is_socket()
    (fs / "link").unlink()
    (fs / "link").symlink_to("elsewhere")
    assert os.readlink(fs / "link") == "elsewhere"


def test_positions_in_a_directory_survive_removals(mount, scratch):
    names = [f"{number:04}" for number in range(1100)]
    write_tree(scratch / "origin", {f"d/{name}": b"" for name in names})
    fs = mount(source=scratch / "origin")
    stream = Stream(fs / "d")
    try:
        after = {name: stream.tell() for name in stream}
        assert list(after) == [".", "..", *names]
        for name in names[:20]:
            (fs / "d" / name).unlink()
        for index in [1050, 500, 30]:
            stream.seek(after[names[index]])
            assert list(stream) == names[index + 1 :]
        (fs / "d/new").touch()
        stream.rewind()
        assert list(stream) == [".", "..", *names[20:], "new"]
    finally:
        stream.close()


def test_a_listing_in_progress_does_not_undo_later_changes(fs):
    names = [f"{number:03}{'x' * 200}" for number in range(300)]
    for name in names:
        (fs / name).touch()
    with os.scandir(fs) as entries:
        next(entries)
        (fs / names[-1]).unlink()
        (fs / names[-2]).write_text("grown")
        list(entries)
    assert not (fs / names[-1]).exists()
    assert (fs / names[-2]).stat().st_size == 5


def test_modes_and_times_are_kept_to_the_nanosecond(fs):
    path = fs / "file"
    path.write_text("x")
    path.chmod(0o2741)
    for times in [(-5_000_000_007, -1), (1_500_000_000_123_456_789, 1_600_000_000_987_654_321)]:
        os.utime(path, ns=times)
        fs.remount()
        assert (path.stat().st_atime_ns, path.stat().st_mtime_ns) == times
    assert stat.S_IMODE(path.stat().st_mode) == 0o2741

    with path.open("a") as file:
        file.write("y")
    assert path.stat().st_mtime_ns > times[1]
    os.utime(fs, ns=times)
    (fs / "other").touch()
    wait_until(lambda: fs.path.stat().st_mtime_ns > times[1], "the directory's time to move")


def test_extended_attributes(fs):
    path = fs / "file"
    path.touch()
    os.setxattr(path, "user.a", b"\0\xff")
    os.setxattr(path, "user.empty", b"")
    assert errno_of(os.setxattr, path, "user.a", b"", os.XATTR_CREATE) == errno.EEXIST
    assert errno_of(os.setxattr, path, "user.b", b"", os.XATTR_REPLACE) == errno.ENODATA
    assert errno_of(os.getxattr, path, "system.posix_acl_access") == errno.EOPNOTSUPP
    os.setxattr(path, "user.long", b"v" * 5000)
    os.removexattr(path, "user.empty")

    fs.remount()
    assert {name: os.getxattr(path, name) for name in os.listxattr(path)} == {
        "user.a": b"\0\xff",
        "user.long": b"v" * 5000,
    }


def test_statfs_and_fsync_of_a_directory(fs):
    space = os.statvfs(fs)
    assert 0 < space.f_bavail <= space.f_blocks
    assert space.f_namemax == 255
    (fs / "made").mkdir()
    directory = os.open(fs, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


@needs_root
def test_other_users_are_held_to_modes_and_own_what_they_make(mount):
    fs = mount("--allow-other")
    (fs / "secret").write_text("x")
    (fs / "secret").chmod(0o600)
    (fs / "shared").mkdir()
    os.chown(fs / "shared", 0, 1234)
    (fs / "shared").chmod(0o3777)
    (fs / "shared/roots").touch()

    for forbidden in ["cat secret", "touch new", "chmod 666 secret", "rm -f shared/roots"]:
        assert as_nobody(forbidden, fs).returncode != 0, forbidden
    assert as_nobody("umask 027 && touch shared/f && mkdir shared/d", fs).returncode == 0
    made = [(fs / "shared" / name).stat() for name in "fd"]
    assert [(s.st_uid, s.st_gid, stat.S_IMODE(s.st_mode)) for s in made] == [
        (NOBODY, 1234, 0o640),
        (NOBODY, 1234, 0o2750),
    ]


@needs_root
def test_changing_a_file_clears_its_set_id_bits(mount):
    fs = mount("--allow-other")
    path = fs / "file"
    path.touch()
    for change in ["echo >> file", "echo 1<> file", ": > file", "truncate -s 9 file"]:
        path.chmod(0o6777)
        assert as_nobody(change, fs).returncode == 0
        assert stat.S_IMODE(path.stat().st_mode) == 0o777, change

    path.chmod(0o6777)
    path.write_text("root may")
    assert stat.S_IMODE(path.stat().st_mode) == 0o6777
    os.chown(path, NOBODY, -1)
    assert stat.S_IMODE(path.stat().st_mode) == 0o777
