"""The stated limits: the largest allowed thing works, and the next is refused at once."""

import contextlib
import errno
import os

import pytest

from support import KIB, read_tree, write_tree


@contextlib.contextmanager
def refused_with(*numbers):
    with pytest.raises(OSError, match="Errno") as caught:
        yield
    assert caught.value.errno in numbers, caught.value


@pytest.fixture
def origin(scratch):
    """A directory origin, for what S3 allows and MinIO does not."""
    (scratch / "origin").mkdir()
    return scratch / "origin"


def test_a_name_has_up_to_255_bytes(mount, bucket):
    fs = mount()
    assert os.statvfs(fs).f_namemax == 255
    (fs / ("n" * 255)).write_bytes(b"x")
    for name in ["n" * 256, "\u00e9" * 128]:
        with refused_with(errno.ENAMETOOLONG):
            (fs / name).touch()
        with refused_with(errno.ENAMETOOLONG):
            (fs / name).mkdir()
        with refused_with(errno.ENAMETOOLONG):
            (fs / ("n" * 255)).rename(fs / name)
    fs.persist()
    assert bucket.keys() == ["n" * 255]


def test_a_key_has_up_to_1024_bytes_with_the_mounts_prefix(mount, bucket, proxy):
    fs = mount(source=f"{bucket.url}/prefix")
    directory = "/".join(["d" * 199] * 4)
    longest = "f" * (1024 - len(f"prefix/{directory}/"))
    write_tree(fs.path, {f"{directory}/{longest}": b"x", "short": b"y"})
    with refused_with(errno.ENAMETOOLONG):
        (fs / directory / f"{longest}f").touch()
    with refused_with(errno.ENAMETOOLONG):
        (fs / "short").rename(fs / directory / f"{longest}f")
    fs.persist()
    assert [len(key) for key in bucket.keys()] == [1024, len("prefix/short")]
    assert max(len(request.key) for request in proxy.requests()) == 1024


def test_a_directory_rename_that_would_make_a_key_too_long_loses_nothing(mount, bucket):
    inside = "/".join(["d" * 199] * 5)
    fs = mount()
    write_tree(fs / "a", {inside: b"x"})
    fs.persist()
    try:
        (fs / "a").rename(fs / ("a" * 100))
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
    else:
        # The rename cannot look at every descendant, so the upload may be what refuses.
        assert fs.run("persist", fs, "--timeout", "2s", check=False).returncode == 1
        assert bucket.keys() == [f"a/{inside}"]
        (fs / ("a" * 100)).rename(fs / "a")
    fs.persist()
    assert bucket.files() == read_tree(fs.path) == {f"a/{inside}": b"x"}


def test_a_path_has_up_to_128_names(mount, origin):
    fs = mount(source=origin)
    parent = "/".join(["d"] * 127)
    write_tree(fs.path, {f"{parent}/file": b"deep", "other/x": b"x"})
    (fs / parent / "last").mkdir()
    with refused_with(errno.ENAMETOOLONG):
        (fs / parent / "last/deeper").mkdir()
    with refused_with(errno.ENAMETOOLONG):
        (fs / "other").rename(fs / parent / "last/other")
    fs.remount(fresh_state=True)
    assert (fs / parent / "file").read_bytes() == b"deep"


def test_a_file_has_up_to_16_names(mount, bucket):
    fs = mount()
    (fs / "0").write_bytes(b"first")
    for number in range(1, 16):
        os.link(fs / "0", fs / str(number))
    with refused_with(errno.EMLINK):
        os.link(fs / "0", fs / "16")
    (fs / "15").write_bytes(b"second")
    fs.persist()
    assert bucket.files() == {str(number): b"second" for number in range(16)}


def test_a_files_xattrs_total_up_to_64_kib(mount):
    fs = mount()
    (fs / "a").touch()
    largest = b"v" * (64 * KIB - len("user.big"))
    os.setxattr(fs / "a", "user.big", largest)
    with refused_with(errno.ENOSPC, errno.E2BIG):
        os.setxattr(fs / "a", "user.more", b"v")
    fs.remount(fresh_state=True)
    assert os.listxattr(fs / "a") == ["user.big"]
    assert os.getxattr(fs / "a", "user.big") == largest


def test_a_file_has_up_to_5_tib(mount):
    largest = 5 * KIB**4
    fs = mount()
    with (fs / "a").open("wb", buffering=0) as file:
        file.truncate(largest)
        with refused_with(errno.EFBIG):
            file.truncate(largest + 1)
        with refused_with(errno.EFBIG):
            os.pwrite(file.fileno(), b"x", largest)
    assert (fs / "a").stat().st_size == largest


def test_more_scattered_writes_than_a_file_has_extents_are_all_kept(mount, bucket):
    expected = bytearray(20_000 * 8)
    fs = mount()
    with (fs / "a").open("wb", buffering=0) as file:
        for offset in reversed(range(7, len(expected), 8)):
            expected[offset] = 1 + offset % 255
            os.pwrite(file.fileno(), expected[offset : offset + 1], offset)
    fs.persist()
    assert (fs / "a").read_bytes() == bytes(expected)
    assert bucket.get("a") == bytes(expected)
