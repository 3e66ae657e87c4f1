"""`pcache run`: the same results as the mount gives, with the mount out of the way."""

import contextlib
import errno
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from PIL import Image

from support import KIB, MIB, content, read_tree, wait_until, write_tree

_LIBRARY = "libpcache-preload.so"
_FILES = {"a/file": content(20_000, "a"), "b/file": content(20_000, "b"), "empty": b""}

# Reads the file that each line names, and says what came of it.
_READER = """
import hashlib, json, os, sys
for line in sys.stdin:
    try:
        with open(line[:-1], "rb") as file:
            served = os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:")
            data, inode = file.read(), os.fstat(file.fileno()).st_ino
        answer = {"hex": data.hex(), "served": served, "inode": inode}
    except OSError as error:
        answer = {"errno": error.errno}
    print(json.dumps(answer), flush=True)
"""


class Reader:
    """A long-lived Python under `pcache run`."""

    def __init__(self, process: subprocess.Popen) -> None:
        self.process = process

    def ask(self, path: Path) -> dict:
        print(path, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"the reader ended with status {self.process.wait()}"
        return json.loads(line)

    def read(self, path: Path, expected: bytes) -> bool:
        """Returns whether the library served it."""
        answer = self.ask(path)
        assert "errno" not in answer, os.strerror(answer["errno"])
        assert bytes.fromhex(answer["hex"]) == expected
        assert answer["inode"] == path.stat().st_ino
        return answer["served"]

    def wait_until_served(self, path: Path, expected: bytes) -> None:
        wait_until(lambda: self.read(path, expected), f"{path} to be served")

    def mapped_bytes(self, dataset: str) -> int:
        maps = Path(f"/proc/{self.process.pid}/maps").read_text()
        spans = re.findall(rf"^(\w+)-(\w+) .*/\.packs/{dataset}/", maps, re.MULTILINE)
        return sum(int(end, 16) - int(start, 16) for start, end in spans)


@pytest.fixture
def reader(binary, env):
    command = [binary, "run", "--", sys.executable, "-c", _READER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as process:
        yield Reader(process)
        process.kill()


@pytest.fixture
def library(binary):
    return binary.parents[1] / "lib/pcache" / _LIBRARY


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    program = tmp_path_factory.mktemp("probe") / "probe"
    source = Path(__file__).with_name("support") / "preload_probe.c"
    subprocess.run(["cc", "-pthread", "-o", program, source], check=True)
    return program


@pytest.fixture
def origin(scratch):
    (scratch / "origin").mkdir()
    return scratch / "origin"


def fold(fs, name: str, *flags: object) -> Path:
    """Makes the first version of a dataset from the directory of that name."""
    fs.run("dataset", "create", name, fs / name, *flags)
    version = fs / ".datasets" / name / "v1"
    wait_until(version.exists, "the version")
    return version


def warm(version: Path) -> Path:
    for pack in (version.parents[1] / ".packs" / version.parent.name / version.name).iterdir():
        pack.read_bytes()
        wait_until(lambda: os.getxattr(pack, "user.pcache.local") == b"1", "a local pack")  # noqa: B023
    return version


@contextlib.contextmanager
def at_most_requests(fs, most: int):
    before = fs.status()["mount"]["requests"]
    yield
    assert fs.status()["mount"]["requests"] - before <= most


# The command.


def test_the_status_and_signals_are_the_commands(pcache):
    assert pcache("run", "--", "sh", "-c", "exit 7", check=False).returncode == 7
    assert pcache("run", "--", "sh", "-c", "kill $$", check=False).returncode == -signal.SIGTERM
    assert pcache("run", "--", "echo", "--json", "--", "a b").stdout == "--json -- a b\n"


def test_it_says_why_a_command_cannot_run(pcache, scratch):
    missing = pcache("run", "--", "no-such-program", check=False)
    assert missing.returncode == 127
    assert "cannot run 'no-such-program': No such file" in missing.stderr
    assert pcache("run", "--", scratch, check=False).returncode == 126
    nothing = pcache("run", check=False)
    assert nothing.returncode == 2
    assert "expected -- COMMAND" in nothing.stderr


def test_it_keeps_what_was_preloaded_and_adds_itself_once(pcache, binary, env, library):
    nested = ["run", "--", binary, "run", "--", "printenv", "LD_PRELOAD"]
    done = pcache(*nested, env=env | {"LD_PRELOAD": "libm.so.6"})
    assert (done.stdout, done.stderr) == (f"libm.so.6:{library}\n", "")


def test_an_installed_command_finds_its_own_library(binary, library, scratch):
    tree = scratch / "with space"
    (tree / "bin").mkdir(parents=True)
    command = [shutil.copy(binary, tree / "bin"), "run", "--", "cat", "/proc/self/maps"]
    failed = subprocess.run(command, capture_output=True, text=True)
    assert failed.returncode == 1
    assert f"cannot read {tree}/lib/pcache/{_LIBRARY}" in failed.stderr

    shutil.copytree(library.parent, tree / "lib/pcache")
    assert f"{tree}/lib/pcache/{_LIBRARY}" in subprocess.check_output(command, text=True)


def test_the_library_needs_only_the_c_library_and_the_probe_calls_all_that_it_exports(
    library, probe
):
    def symbols(path: Path, which: str) -> set[str]:
        listing = subprocess.check_output(["nm", "-Dj", which, path], text=True)
        return {name.partition("@")[0] for name in listing.split()}

    needed = re.findall(r"NEEDED +(lib.*)", subprocess.getoutput(f"objdump -p '{library}'"))
    assert needed == ["libc.so.6"]
    exported = symbols(library, "--defined-only")
    assert {"open", "statx", "__xstat"} <= exported <= symbols(probe, "--undefined-only")
    assert not {"socket", "pthread_create"} & symbols(library, "--undefined-only")


# What it serves.


@pytest.mark.parametrize(("name", "flags"), [("v1", []), ("latest", ["--no-passthrough"])])
def test_every_call_ends_as_it_does_on_the_mount(mount, origin, probe, scratch, name, flags):
    write_tree(origin / "d", _FILES | {"large": content(MIB + 1)})
    for link, target in {"link": "a/file", "folder-link": "a", "dangling": "nowhere"}.items():
        (origin / "d" / link).symlink_to(target)
    fs = mount(*flags, source=origin)
    places = [warm(fold(fs, "d")).with_name(name), scratch / "copy", fs / "copy"]

    plain = subprocess.check_output([probe, "plain", *places], stdin=subprocess.DEVNULL, text=True)
    served = fs.run("run", "--", probe, "served", *places).stdout
    assert plain.endswith("done\n")
    assert served.splitlines() == plain.splitlines()


def test_everyday_programs_hardly_use_the_mount(mount, bucket, scratch):
    files = {f"{i % 3}/{i}.bin": content(16 * KIB + i, i) for i in range(600)}
    bucket.put_many({f"d/{name}": data for name, data in files.items()})
    fs = mount()
    version = warm(fold(fs, "d", "--pack-size", "4M"))
    paths = [version / name for name in files]
    few = len(files) // 2  # Without the library, each file takes at least two.

    with at_most_requests(fs, few):
        sizes = "import os, sys; print(sum(os.stat(path).st_size for path in sys.argv[1:]))"
        total = fs.run("run", "--", sys.executable, "-c", sizes, *paths).stdout
    assert int(total) == sum(map(len, files.values()))

    with at_most_requests(fs, few):
        joined = fs.run("run", "--", "cat", *files, cwd=version, text=False).stdout
    assert joined == b"".join(files.values())

    with at_most_requests(fs, few):
        done = fs.run("run", "--", "tar", "-C", version, "-c", ".", text=False)
    assert done.stderr == b""
    assert done.stdout == subprocess.check_output(["tar", "-C", version, "-c", "."])
    assert len(tarfile.open(fileobj=io.BytesIO(done.stdout)).getnames()) == len(files) + 4

    with at_most_requests(fs, few):
        assert fs.run("run", "--", "cp", "-r", version, scratch / "copy").stderr == ""
    assert read_tree(scratch / "copy") == files

    assert fs.run("run", "--", "cp", "-a", version / "0", fs / "kept").stderr == ""
    assert read_tree(fs / "kept") == read_tree(version / "0")
    assert (fs / "kept/0.bin").stat().st_mtime == paths[0].stat().st_mtime


def test_pil_decodes_images_in_threads_and_forked_workers(mount, origin):
    (origin / "d").mkdir()
    pixels = {}
    for number, kind in enumerate(["png", "bmp", "tiff"] * 4):  # It maps some of them.
        pixels[f"{number}.{kind}"] = data = content(32 * 32, number)
        Image.frombytes("L", (32, 32), data).save(origin / f"d/{number}.{kind}")
    fs = mount(source=origin)
    version = warm(fold(fs, "d"))
    program = """
import multiprocessing, os, sys
from concurrent.futures import ThreadPoolExecutor
from PIL import Image

def decode(path):
    with Image.open(path) as image:
        assert os.readlink(f"/proc/self/fd/{image.fp.fileno()}").startswith("/memfd:"), path
        return image.tobytes().hex()

decode(sys.argv[1])
with multiprocessing.get_context("fork").Pool(2) as workers, ThreadPoolExecutor(4) as threads:
    print(*workers.map(decode, sys.argv[1:]), *threads.map(decode, sys.argv[1:]))
"""
    done = fs.run("run", "--", sys.executable, "-c", program, *(version / name for name in pixels))
    assert done.stdout.split() == 2 * [data.hex() for data in pixels.values()]


def test_it_follows_latest_and_tags_as_soon_as_the_mount_does(mount, origin, reader):
    write_tree(origin / "d", {"file": b"first"})
    fs = mount(source=origin)
    dataset = warm(fold(fs, "d")).parent
    fs.run("dataset", "tag", "d@v1", "best")
    wait_until((dataset / "best").exists, "the tag")
    for name in ("latest", "best"):
        reader.wait_until_served(dataset / name / "file", b"first")

    (fs / "d/file").write_bytes(b"other")
    fs.run("dataset", "create", "d", fs / "d")
    fs.run("dataset", "tag", "d@v2", "best", "--force")
    for name in ("latest", "best"):
        wait_until(lambda: os.readlink(dataset / name) == "v2", "the link to move")  # noqa: B023
        reader.read(dataset / name / "file", b"other")
    warm(dataset / "v2")
    reader.wait_until_served(dataset / "latest/file", b"other")
    assert reader.read(dataset / "v1/file", b"first")


def test_a_version_that_is_removed_and_made_again_is_another(mount, origin, reader):
    write_tree(origin / "d", {"file": b"first", "gone": b"x"})
    fs = mount(source=origin)
    version = warm(fold(fs, "d"))
    assert reader.read(version / "file", b"first")

    fs.run("dataset", "rm", "--all", "d")
    wait_until(lambda: not version.exists(), "the version to go")
    assert reader.ask(version / "file") == {"errno": errno.ENOENT}

    (fs / "d/file").write_bytes(b"other")
    (fs / "d/gone").unlink()
    fold(fs, "d")
    reader.read(version / "file", b"other")
    reader.wait_until_served(warm(version) / "file", b"other")
    assert reader.ask(version / "gone") == {"errno": errno.ENOENT}


def test_in_a_cluster_it_serves_what_this_node_has(serve, bucket, reader):
    bucket.put_many({f"d/{name}": data for name, data in _FILES.items()})
    cluster = serve(workers=2)
    cluster.run("dataset", "create", "d", "pcache:///data/d")
    for worker in cluster.workers:
        version = cluster.mount(worker).path / ".datasets/d/v1"
        reader.wait_until_served(version / "a/file", _FILES["a/file"])
    remote = cluster.mount(None).path / ".datasets/d/v1"
    assert not reader.read(remote / "a/file", _FILES["a/file"])


# What it leaves to the mount.


def recovered(mount, origin, *flags: object):
    """Another PCache on the same origin, with nothing cached."""
    fs = mount(*flags, source=origin)
    fs.run("dataset", "import", "--recover", fs.path)
    wait_until((fs / ".datasets/d").exists, "the dataset")
    return fs


def test_a_cold_pack_is_read_through_the_mount_until_it_is_here(mount, origin, reader):
    write_tree(origin / "d", _FILES)
    fold(mount(source=origin), "d")
    version = recovered(mount, origin) / ".datasets/d/v1"
    assert not reader.read(version / "a/file", _FILES["a/file"])
    reader.wait_until_served(version / "b/file", _FILES["b/file"])


def test_private_datasets_large_files_and_long_paths_are_left_alone(mount, origin, reader):
    others = {"large": content(MIB + 1), "long" * 60: b"long"}
    write_tree(origin / "d", others | {"largest": content(MIB)})
    write_tree(origin / "private", _FILES)
    fs = mount(source=origin)
    (fs / "private/b").chmod(0o700)
    public, private = warm(fold(fs, "d")), fold(fs, "private")

    assert reader.read(public / "largest", content(MIB))
    for name, data in others.items():
        assert not reader.read(public / name, data)
    assert not reader.read(warm(private) / "a/file", _FILES["a/file"])


def test_a_directory_that_only_looks_like_a_dataset_is_left_alone(mount, origin, reader, scratch):
    write_tree(origin / "d", _FILES)
    fs = mount(source=origin)
    warm(fold(fs, "d"))
    for part in ("d/v1", ".packs/d/v1"):
        shutil.copytree(fs / ".datasets" / part, scratch / ".datasets" / part)
    (scratch / ".datasets/d/v1/a/file").write_bytes(b"edited")
    assert not reader.read(scratch / ".datasets/d/v1/a/file", b"edited")


def damage(directory: Path, telltale: bytes) -> None:
    """Changes a byte of the one file that has `telltale`, and nothing else about it."""
    (path,) = (directory / name for name, data in read_tree(directory).items() if telltale in data)
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(file.read().index(telltale))
        file.write(bytes([telltale[0] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_damage_under_a_mapping_is_never_served(mount, origin, reader):
    write_tree(origin / "d", _FILES | {"filler": content(2 * MIB)})
    fs = mount(source=origin)
    version = warm(fold(fs, "d"))
    fs.run("evict", fs / "d")
    pack = fs / ".datasets/.packs/d/v1/0"
    if not fs.status()["mount"]["passthrough"]:
        pytest.skip("NOT RUN: only with passthrough is the cache's own file mapped")
    wait_until(lambda: pack.read_bytes() and fs.status()["mount"]["passthrough_opens"], "a loan")
    assert reader.read(version / "a/file", _FILES["a/file"])

    damage(fs.state, _FILES["a/file"][:100])
    answer = reader.ask(version / "a/file")
    repaired = {"hex": _FILES["a/file"].hex(), "served": False, "inode": answer.get("inode")}
    assert answer in (repaired, {"errno": errno.EIO})


def test_a_dead_mount_is_an_error_and_not_a_signal(mount, origin, reader):
    files = {f"{i:02}": content(256 * KIB, i) for i in range(32)}
    write_tree(origin / "d", files)
    fs = mount("--no-passthrough", source=origin)
    version = warm(fold(fs, "d"))
    assert reader.read(version / "00", files["00"])
    with (fs / ".datasets/.packs/d/v1/0").open("rb") as pack:
        os.posix_fadvise(pack.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    fs.kill()
    assert reader.ask(version / "31") == {"errno": errno.ENOTCONN}


def test_mappings_leave_half_of_the_cache_and_give_way(mount, origin, reader):
    cache_bytes = 64 * MIB
    files = {f"{i:03}": content(512 * KIB, i) for i in range(160)}
    write_tree(origin / "d", files)
    write_tree(origin / "next", {str(i): content(MIB, i) for i in range(8)})
    fs = mount("--cache-size", cache_bytes, source=origin)
    version, following = fold(fs, "d", "--pack-size", "4M"), fold(fs, "next")

    for name in list(files)[:40]:
        fs.run("warm", version / name)  # Reading brings no packs of a version that does not fit.
        reader.wait_until_served(version / name, files[name])
    held = reader.mapped_bytes("d")
    for name, data in files.items():
        reader.read(version / name, data)
    assert reader.mapped_bytes("d") <= cache_bytes // 2
    assert held >= 20 * MIB
    (fs / "checkpoint").write_bytes(content(8 * MIB))

    for name in list(files)[:56]:
        reader.read(version / name, files[name])
    reader.wait_until_served(following / "0", content(MIB, 0))
    assert reader.mapped_bytes("d") + reader.mapped_bytes("next") <= cache_bytes // 2
