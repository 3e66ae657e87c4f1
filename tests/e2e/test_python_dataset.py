"""pcache.Dataset, and WebDataset on the same packs."""

import errno
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy
import pytest
import webdataset

from pcache import Dataset
from support import KIB, MIB, content, write_tree
from support.python import as_user_of, fold

# In the order of their indexes.
FILES = {
    "empty": b"",
    "one byte": b"x",
    **{f"a/{n:03}": content(n * 97, n) for n in range(1, 120)},
    "a/deep/er/large": content(5 * MIB + 1),
    "b/naïve": content(16 * KIB),
}
CONTENTS = list(FILES.values())


@pytest.fixture(scope="module")
def name(shared_mount):
    return fold(shared_mount, FILES, "--pack-size", "64K")


@pytest.fixture
def files(shared_mount, name):
    with as_user_of(shared_mount), Dataset(name) as files:
        yield files


def test_files_are_read_by_index_and_by_path(files, name):
    assert (len(files), files.reference) == (len(FILES), f"{name}@v1")
    assert [files.path(index) for index in range(len(files))] == list(FILES)
    assert list(files) == CONTENTS
    assert files[-1] == files["b/naïve"] == files[numpy.int64(len(files) - 1)] == CONTENTS[-1]
    assert files.path(-len(files)) == "empty"
    assert files.index("a/001") == 2
    assert ["a/001" in files, "a" in files, "a/001/x" in files] == [True, False, False]


def test_a_batch_is_in_the_order_asked_and_stays_as_it_was_read(files):
    order = random.Random(0).choices(range(-len(files), len(files)), k=300)
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(files.read_batch, [order, iter(order), numpy.array(order), []]))
    assert batches == [[CONTENTS[index] for index in order]] * 3 + [[]]
    assert {type(data) for data in batches[0]} == {bytes}


def test_mistakes_are_the_usual_exceptions(files, name):
    for index in (len(files), -len(files) - 1, 2**64):
        with pytest.raises(IndexError):
            files.read_batch([0, index])
        with pytest.raises(IndexError):
            files.path(index)
    for index in (1.0, None, slice(2)):
        with pytest.raises(TypeError):
            files[index]
    for attempt, what in [(files.index, "a/none"), (Dataset, "none"), (Dataset, f"{name}@v9")]:
        with pytest.raises(FileNotFoundError) as caught:
            attempt(what)
        assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, what)
    with pytest.raises(TypeError, match="'custer'; the options are cluster"):
        Dataset(name, custer="x")


def test_fsspec_reads_a_version_as_a_tree(files, name):
    fs, top = fsspec.filesystem("pcache"), f"/.datasets/{name}/v1"
    assert fs.cat(fs.find(top)) == {f"{top}/{path}": data for path, data in FILES.items()}
    with pytest.raises(OSError) as caught:
        fs.pipe(f"{top}/empty", b"x")
    assert caught.value.errno == errno.EROFS


def test_a_dataset_and_its_pickle_stay_with_their_version(shared_mount):
    name = fold(shared_mount, {"a": b"old"})
    with as_user_of(shared_mount):
        files = Dataset(name)
        pickled = pickle.dumps(files)
        write_tree(shared_mount / name, {"a": b"newer"})
        shared_mount.run("dataset", "create", name, shared_mount / name)
        assert [files[0], pickle.loads(pickled)[0], Dataset(name)[0]] == [b"old", b"old", b"newer"]


def test_a_pickle_refuses_other_content_under_its_name(mount, scratch):
    nodes = []
    for origin in (scratch / "first", scratch / "second"):
        write_tree(origin, {"files/a": origin.name.encode()})
        nodes.append(node := mount(source=origin))
        node.run("dataset", "create", "same", node / "files")
    with as_user_of(nodes[0]):
        pickled = pickle.dumps(Dataset("same"))
    with as_user_of(nodes[1]), pytest.raises(OSError, match="not the version that was pickled"):
        pickle.loads(pickled)


def test_names_need_not_be_utf8_and_links_are_followed(mount, scratch):
    odd = os.fsdecode(b"caf\xe9")
    write_tree(scratch / "origin/files", {odd: b"coffee"})
    node = mount(source=scratch / "origin")
    (node / "files/link").symlink_to(odd)
    node.run("dataset", "create", "odd", node / "files")
    with as_user_of(node), Dataset("odd") as files:
        assert files.path(0) == odd
        assert files[odd] == files[b"caf\xe9"] == files["link"] == b"coffee"


def test_a_damaged_pack_is_an_error_that_names_the_file(mount, bucket):
    node = mount()
    name = fold(node, {"good": content(KIB, 1), "hurt": content(KIB, 2)})
    node.umount()
    [key] = [key for key in bucket.all_keys(".pcache/datasets/") if key.endswith(".tar")]
    bucket.put(key, bucket.get(key).replace(content(KIB, 2), bytes(KIB)))
    node.start()
    with as_user_of(node), Dataset(name) as files, pytest.raises(OSError) as caught:
        files.read_batch([1])
    assert caught.value.errno in (errno.EIO, errno.ESTALE)
    assert caught.value.filename == f"{name}@v1"


def test_batches_come_from_a_clusters_workers_and_only_to_those_who_may_read(serve):
    cluster = serve(workers=2)
    name = fold(cluster.mount(cluster.workers[0]), FILES, "--pack-size", "64K", under="data")
    with as_user_of(cluster, cluster.add_key("reader", "/data", "--read-only")):
        assert Dataset(name).read_batch(range(len(FILES))) == CONTENTS
    with as_user_of(cluster, cluster.add_key("stranger", "/data/elsewhere")):
        with pytest.raises((FileNotFoundError, PermissionError)):
            Dataset(name)


def test_webdataset_reads_the_packs(mount, bucket):
    samples = {f"train/{n:03}": (content(3 * KIB, n), b"%d" % (n % 7)) for n in range(100)}
    files = {f"{key}.jpg": image for key, (image, _) in samples.items()}
    files |= {f"{key}.cls": label for key, (_, label) in samples.items()}
    fold(mount(), files, "--pack-size", "50K")

    keys = [key for key in bucket.all_keys(".pcache/datasets/") if key.endswith(".tar")]
    assert len(keys) > 5
    sign = bucket.client.generate_presigned_url
    urls = [sign("get_object", {"Bucket": bucket.name, "Key": key}) for key in keys]
    read = webdataset.WebDataset(urls, shardshuffle=False)
    assert {each["__key__"]: (each.get("jpg"), each.get("cls")) for each in read} == samples
