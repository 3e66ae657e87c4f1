"""A local directory as the origin."""

import os
import stat
from pathlib import Path

import pytest

from support import MIB, content, read_tree, write_tree


@pytest.fixture
def source(scratch) -> Path:
    directory = scratch / "the source"
    directory.mkdir()
    return directory


def users_files(source: Path) -> dict[str, bytes]:
    return {k: v for k, v in read_tree(source).items() if not k.startswith(".pcache/")}


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_changes_reach_the_directory_as_ordinary_files(mount, source, scheme):
    files = {"a/kept": b"kept", "a/old": content(3 * MIB), "gone/f": b"f", "run.sh": b"#!"}
    write_tree(source, files)
    (source / "run.sh").chmod(0o750)
    fs = mount(source=f"{scheme}{source}")
    assert read_tree(fs.path) == files
    assert not (source / ".pcache").exists()

    (fs / "a/old").rename(fs / "new")
    (fs / "run.sh").write_bytes(b"#!/bin/sh")
    (fs / "gone/f").unlink()
    (fs / "gone").rmdir()
    (fs / "empty").mkdir()
    fs.persist()

    assert users_files(source) == {"a/kept": b"kept", "new": files["a/old"], "run.sh": b"#!/bin/sh"}
    assert set(os.listdir(source)) - {".pcache"} == {"a", "empty", "new", "run.sh"}
    assert stat.S_IMODE((source / "run.sh").stat().st_mode) == 0o750


def test_links_are_shown_as_links_and_pipes_not_at_all(mount, source):
    write_tree(source, {"blobs/1": b"weights"})
    (source / "model").symlink_to("blobs/1")
    os.mkfifo(source / "pipe")
    fs = mount(source=source)
    assert sorted(os.listdir(fs)) == ["blobs", "model"]
    assert os.readlink(fs / "model") == "blobs/1"
    assert (fs / "model").read_bytes() == b"weights"


def test_a_directory_swapped_for_a_link_is_not_followed(mount, source, scratch):
    outside = scratch / "outside"
    write_tree(source, {"d/f": b"inside"})
    write_tree(outside, {"f": b"secret"})
    fs = mount(source=source)
    directory = os.open(fs / "d", os.O_RDONLY)
    try:
        assert os.listdir(directory) == ["f"]
        (source / "d").rename(source / "was-d")
        (source / "d").symlink_to(outside)
        with (
            pytest.raises(OSError),
            open(os.open("f", os.O_RDONLY, dir_fd=directory), "rb") as file,
        ):
            file.read()
    finally:
        os.close(directory)


def test_an_edit_in_place_shows_after_a_refresh(mount, source):
    (source / "f").write_bytes(b"before")
    fs = mount(source=source)
    assert (fs / "f").read_bytes() == b"before"
    (source / "f").write_bytes(b"after!")
    fs.run("refresh", fs.path)
    assert (fs / "f").read_bytes() == b"after!"


def test_a_missing_directory_is_refused(mount, source):
    with pytest.raises(AssertionError, match="give a directory that exists"):
        mount(source=source / "missing")
