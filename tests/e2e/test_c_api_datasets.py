"""Datasets through the C API."""

import errno
import os

import pytest

from support import MIB, content, write_tree
from support.capi import Library, errno_of, refused

NOBODY = 65534
NO_PACK = 2**32 - 1
# In the order of their numbers.
FILES = {
    "empty": b"",
    "top": b"top",
    "cats/1": content(5000, 1),
    os.fsdecode(b"cats/caf\xe9"): content(3 * MIB, 2),
    "dogs/2": content(700, 3),
}
LINKS = {"links/chain": "file", "links/directory": "../cats", "links/file": "directory/1"}
LINKS |= {"links/gone": "nothing", "links/out": "/etc/passwd"}


@pytest.fixture(scope="module")
def library(binary):
    return Library(binary)


@pytest.fixture(params=["node", "cluster"])
def fs(request, mount, new_cluster, bucket):
    if request.param == "node":
        return mount()
    cluster = new_cluster().start(workers=2)
    cluster.link("/data", bucket.url, endpoint=bucket.endpoint)
    return cluster.mount(cluster.workers[0], "/data")


def test_a_version_is_read_by_number_and_by_path(library, fs):
    write_tree(fs / "pets", FILES)
    (fs / "pets/links").mkdir()
    for name, target in LINKS.items():
        (fs / "pets" / name).symlink_to(target)
    fs.run("dataset", "create", "pets", fs / "pets")
    paths = [*FILES, *LINKS]

    with library.connect(cluster=fs) as client, client.dataset("pets") as pets:
        (fs / "pets/top").write_bytes(b"changed")
        fs.run("dataset", "create", "pets", fs / "pets")
        for top in ("pcache://", fs):
            assert client.read_file(f"{top}/.datasets/pets/v2/top") == b"changed"
            assert client.list(f"{top}/.datasets/pets/v1/links/directory/")[0] == "1"
        assert errno_of(client.write_file, fs / ".datasets/pets/v1/new", b"") == "EROFS"
        assert errno_of(client.dataset, "pets@v3") == errno_of(client.dataset, "cats") == "ENOENT"
        assert errno_of(client.dataset, "../pets") == "EINVAL"
        client.close()  # Its datasets go on.

        info = pets.describe()
        assert (info.name, info.version, info.files) == (b"pets", 1, len(paths))
        assert info.bytes == sum(map(len, FILES.values()))
        assert info.digest.decode() in fs.run("dataset", "log", "pets").stdout
        assert [pets.path(index) for index in range(len(paths))] == paths
        assert [pets.find(path) for path in paths] == list(range(len(paths)))
        assert [pets.directory(index) for index in range(info.directories)] == [
            ("", range(2)),
            ("cats", range(2, 4)),
            ("dogs", range(4, 5)),
            ("links", range(5, 10)),
        ]

        packs = dict(zip(paths, pets.packs(0, len(paths)), strict=True))
        assert packs["links/chain"] == packs["cats/1"] < info.packs
        assert packs["empty"] == packs["links/gone"] == packs["links/out"] == NO_PACK
        pets.prefetch(range(info.packs))
        wanted = [*reversed(FILES), "top", "links/chain"]
        for _ in ("cold", "warm"):
            assert pets.read([*map(pets.find, wanted)]) == [
                FILES.get(path, FILES["cats/1"]) for path in wanted
            ]
        assert pets.read([]) == []

        for name, error in {"directory": "EISDIR", "gone": "ENOENT", "out": "EXDEV"}.items():
            assert errno_of(pets.read, [pets.find(f"links/{name}")]) == error
        assert (errno_of(pets.find, "cats"), errno_of(pets.find, "no")) == ("EISDIR", "ENOENT")
        for call, *args in [
            (pets.path, 10),
            (pets.sizes, [0, 2**64 - 1]),
            (pets.directory, 4),
            (pets.packs, 9, 2),
            (pets.packs, 2**64 - 1, 2),
            (pets.prefetch, [info.packs]),
        ]:
            with refused(errno.ERANGE, "pets@v1: there is no"):
                call(*args)
        for call in [
            ("dataset_describe", None),
            ("dataset_path", 0, None),
            ("dataset_find", None, None),
            ("dataset_sizes", None, 1, None),
            ("dataset_read", None, 1, None),
            ("dataset_prefetch", None, 1),
        ]:
            assert errno_of(pets.call, *call) == "EINVAL"


@pytest.mark.skipif(os.geteuid() != 0, reason="NOT RUN: only root can be two users")
def test_modes_hold_in_a_dataset(library, serve):
    cluster = serve(workers=1)
    fs = cluster.mount(cluster.workers[0], "/data")
    write_tree(fs / "d", dict.fromkeys(["open", "secret", "shut/in/file"], b"bytes"))
    (fs / "d/way-in").symlink_to("shut/in/file")
    (fs / "d/secret").chmod(0o600)
    (fs / "d/shut").chmod(0o700)
    fs.run("dataset", "create", "d", fs / "d")
    with library.connect(cluster=fs) as client:
        with client.dataset("d") as as_root:
            assert as_root.read(range(4)) == [b"bytes"] * 4
        os.seteuid(NOBODY)
        try:
            with client.dataset("d") as dataset:
                verdicts = [errno_of(dataset.read, [index]) for index in range(4)]
                assert verdicts == [None, "EACCES", "EACCES", "EACCES"]
                assert errno_of(dataset.path, 3) == errno_of(dataset.directory, 2) == "EACCES"
        finally:
            os.seteuid(0)
