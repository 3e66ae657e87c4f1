"""What makes the wheel of scripts/wheel a whole installation on another machine."""

import platform
import re
import subprocess
from pathlib import Path

import pytest

from support.capi import REPOSITORY

# What every system of the wheel's manylinux tag has.
SYSTEM_LIBRARIES = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|resolv|z|gcc_s|stdc\+\+)\.so")


@pytest.fixture
def site(binary):
    return next(binary.parents[1].glob("lib/python*/site-packages"))


def test_it_loads_no_library_that_a_bare_system_lacks(site):
    package = site / "pcache"
    binaries = [package / "bin/pcache", *package.rglob("*.so*")]
    assert len(binaries) == 4
    for each in binaries:
        listing = subprocess.check_output(["ldd", each], text=True)
        assert "not found" not in listing
        for library in map(Path, re.findall(r"=> (\S+)", listing)):
            assert library.is_relative_to(site) or SYSTEM_LIBRARIES.match(library.name), each


def test_the_bundled_libraries_come_with_their_licences(site):
    licences = next(site.glob("pcache-*.dist-info/licenses"))
    packages = re.findall(r"^(\S+): ", (licences / "SOURCES").read_text(), re.MULTILINE)
    assert all((licences / package / "copyright").stat().st_size for package in packages)
    theirs = subprocess.check_output(["dpkg-query", "--listfiles", *packages], text=True)
    for library in (site / "pcache.libs").iterdir():
        assert "/" + re.sub(r"-[0-9a-f]{8}\.", ".", library.name) in theirs


def test_the_docs_state_its_oldest_glibc(site):
    tag = next(site.glob("pcache-*.dist-info/WHEEL")).read_text()
    oldest = "{}.{}".format(*re.search(r"manylinux_(\d+)_(\d+)", tag).groups())
    system = platform.freedesktop_os_release()
    page = (REPOSITORY / "docs/install.md").read_text()
    if (system["ID"], system.get("VERSION_ID")) == ("debian", "12"):
        assert f"built on Debian 12 needs **glibc {oldest}**" in page
    assert int(oldest.split(".")[1]) <= int(platform.libc_ver()[1].split(".")[1])
