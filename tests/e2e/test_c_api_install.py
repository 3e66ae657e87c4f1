"""What `cmake --install` gives a C programmer."""

import os
import re
import shlex
import subprocess

import pytest

from support import MIB, content
from support.capi import C_FLAGS, REPOSITORY

EXAMPLE = REPOSITORY / "examples/c"


def output(*command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(binary, tmp_path_factory):
    """Moved after the installation, as a packager would."""
    directory = tmp_path_factory.mktemp("install")
    output("cmake", "--install", binary.parents[1], "--strip", "--prefix", directory / "staged")
    return (directory / "staged").rename(directory / "prefix")


def build_with_cmake(prefix, directory):
    output("cmake", "-GNinja", "-S", EXAMPLE, "-B", directory, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", directory)


def build_with_pkg_config(prefix, directory):
    search = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = shlex.split(output("pkg-config", "--cflags", "--libs", "pcache", **search))
    flags.append(f"-Wl,-rpath,{prefix}/lib")
    output("cc", *C_FLAGS, EXAMPLE / "cat.c", *flags, "-o", directory / "pcache-cat")


@pytest.mark.parametrize("build", [build_with_cmake, build_with_pkg_config])
def test_the_example_builds_and_reads(prefix, tmp_path, mount, bucket, build):
    data = content(9 * MIB + 1)
    bucket.put("model", data)
    fs = mount()
    build(prefix, tmp_path)
    assert str(prefix) in output("ldd", tmp_path / "pcache-cat")
    done = subprocess.run(
        [tmp_path / "pcache-cat", "pcache:///model", "model", "missing"],
        cwd=fs,
        env=fs.env,
        capture_output=True,
    )
    assert done.stdout == data + data
    assert (done.returncode, done.stderr) == (1, b"open missing: no such file or directory\n")


def test_it_exports_exactly_what_the_header_declares(prefix):
    header = (prefix / "include/pcache/pcache.h").read_text()
    symbols = output("nm", "-D", "--defined-only", "-j", prefix / "lib/libpcache.so").split()
    exported = {symbol.partition("@")[0] for symbol in symbols} - {"PCACHE_0"}
    assert exported == set(re.findall(r"^PCACHE_API .*?(pcache_\w+)\(", header, re.MULTILINE))


def test_it_brings_none_of_the_servers_libraries(prefix):
    library = prefix / "lib/libpcache.so"
    assert "soname: [libpcache.so.0]" in output("readelf", "-d", library)
    assert not re.findall("grpc|rocksdb|curl|archive|absl|not found", output("ldd", library))


def test_the_installed_command_finds_the_library_that_it_preloads(prefix):
    preloaded = output(prefix / "bin/pcache", "run", "--", "printenv", "LD_PRELOAD")
    assert preloaded.strip() == str(prefix / "lib/pcache/libpcache-preload.so")
