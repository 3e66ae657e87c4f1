"""The fsspec file system, and the libraries that people use through it."""

import errno
import io
import os
import pickle
import shutil
import stat
import uuid

import fsspec
import numpy
import pandas
import pyarrow
import pyarrow.dataset
import pyarrow.parquet
import pytest

from support import MIB, Bucket, content, read_tree, write_tree
from support.python import as_user_of, file_system, run


@pytest.fixture
def fs(shared_mount):
    with as_user_of(shared_mount):
        yield fsspec.filesystem("pcache")


@pytest.fixture
def here(shared_mount):
    """A new directory's path in the namespace."""
    (shared_mount / (name := uuid.uuid4().hex)).mkdir()
    return f"/{name}"


@pytest.fixture
def mounted(shared_mount, here):
    """The same directory, through the mount."""
    return shared_mount / here[1:]


def test_pandas_needs_no_import_of_pcache_and_pcache_none_of_torch(shared_mount, here, mounted):
    program = f"""
import sys, pandas
pandas.DataFrame({{"n": [1, 2]}}).to_parquet("pcache://{here}/a.parquet")
print(pandas.read_parquet("pcache://{here}/a.parquet").n.sum())
try:
    import pcache.torch
except ImportError as error:
    print(*error.__notes__)
"""
    total, advice = run(shared_mount, "-c", program).splitlines()
    assert total == "3"
    assert "pip install torch" in advice
    assert list(pandas.read_parquet(mounted / "a.parquet").n) == [1, 2]
    program = "import sys, pcache.fsspec; print('torch' in sys.modules); import pcache.torch"
    assert run(shared_mount, "-c", program, torch=True) == "False\n"


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "new/directory/a.csv.zip"])
def test_pandas_writes_and_reads_text(fs, here, mounted, name):
    frame = pandas.DataFrame({"n": range(20_000), "word": "naïve"})
    frame.to_csv(f"pcache://{here}/{name}", index=False)
    assert pandas.read_csv(mounted / name).equals(frame)
    assert pandas.read_csv(f"pcache://{here}/{name}").equals(frame)


def test_pyarrow_writes_and_reads_a_partitioned_table(fs, here, mounted):
    table = pyarrow.table({"n": range(30_000), "part": [n % 3 for n in range(30_000)]})
    pyarrow.parquet.write_to_dataset(table, f"{here}/t", ["part"], filesystem=fs)
    assert sorted(os.listdir(mounted / "t")) == ["part=0", "part=1", "part=2"]
    found = pyarrow.dataset.dataset(f"{here}/t", filesystem=fs, partitioning="hive")
    ones = found.to_table(filter=pyarrow.dataset.field("part") == 1)
    assert ones["n"].to_pylist() == list(range(1, 30_000, 3))
    assert len(pandas.read_parquet(f"pcache://{here}/t")) == 30_000


def test_each_door_sees_what_the_other_closed_or_flushed(fs, here, mounted):
    data = content(3 * MIB + 5)
    (mounted / "a").write_bytes(data)
    assert fs.cat(f"pcache://{here}/a") == data
    before = fs.ukey(f"{here}/a")
    with fs.open(f"{here}/a", "wb") as file:
        file.write(b"first")
        file.flush()
        assert (mounted / "a").read_bytes() == b"first"
        file.write(b" second")
        file.sync()
        assert (mounted / "a").read_bytes() == b"first second"
    assert fs.ukey(f"{here}/a") != before
    assert fs.modified(f"{here}/a").timestamp() == pytest.approx((mounted / "a").stat().st_mtime)


def test_persist_waits_for_the_bucket(mount, bucket):
    fs = file_system(mount("--upload-delay", "1h"))
    fs.pipe("/a/b", b"kept")
    assert bucket.get("a/b") is None
    fs.persist("/a")
    assert bucket.get("a/b") == b"kept"


def test_files_open_in_the_modes_of_open(fs, here):
    path = f"{here}/log"
    for line in ("one\n", "two\n"):
        with fs.open(path, "a") as file:
            file.write(line)
    with fs.open(path, "a+b") as file:
        file.seek(0)
        assert file.readline() == b"one\n"
        file.write(b"three\n")
    with fs.open(path, "r+b") as file:
        file.write(b"ONE")
        assert file.seek(-1, os.SEEK_END) == 13
        file.truncate()
        assert file.size == 13
    assert fs.read_text(path) == "ONE\ntwo\nthree"

    with pytest.raises(FileExistsError):
        fs.open(path, "x")
    with pytest.raises(ValueError, match="invalid mode"):
        fs.open(path, "rwb")
    with pytest.raises(TypeError):
        fs.pipe_file(path, "text, not bytes")
    with fs.open(path) as file, pytest.raises(io.UnsupportedOperation):
        file.write(b"x")
    assert fs.read_text(path) == "ONE\ntwo\nthree"


def test_ranges_are_read_into_the_callers_buffers(fs, here):
    data = content(2 * MIB)
    fs.pipe(f"{here}/a", data)
    weights, middle, tail = numpy.zeros((4, 256), numpy.float32), bytearray(MIB), bytearray(10)
    with fs.open(f"{here}/a") as file:
        wanted = [(MIB + 1, weights), (7, middle), (2 * MIB - 4, tail), (3 * MIB, bytearray(1))]
        assert file.read_ranges(wanted) == [4096, MIB, 4, 0]
        assert file.tell() == 0
        with pytest.raises(BufferError):
            file.read_ranges([(0, b"read-only")])
        with pytest.raises(ValueError, match="contiguous"):
            file.read_ranges([(0, weights[:, ::2])])
        with pytest.raises(ValueError, match="negative"):
            file.read_ranges([(-1, tail)])
    assert weights.tobytes() == data[MIB + 1 : MIB + 4097]
    assert bytes(middle) == data[7 : MIB + 7]
    assert tail == data[-4:] + bytes(6)
    with pytest.raises(ValueError, match="closed"):
        file.read_ranges([(0, tail)])


def test_cat_ranges_slices_as_python_does(fs, here):
    files = {f"{here}/{name}": content(1000, name) for name in "ab"}
    fs.pipe(files)
    bounds = [(0, 10), (None, None), (-7, None), (990, 2000), (5, -5), (20, 10), (1500, None)]
    asked = [(path, start, end) for start, end in bounds for path in files]
    paths, starts, ends = map(list, zip(*asked, strict=True))
    assert fs.cat_ranges(paths, starts, ends) == [files[p][start:end] for p, start, end in asked]

    missing, found = fs.cat_ranges([f"{here}/none", f"{here}/a"], 0, 3)
    assert isinstance(missing, FileNotFoundError)
    assert found == files[f"{here}/a"][:3]
    with pytest.raises(FileNotFoundError):
        fs.cat_ranges([f"{here}/none"], 0, 3, on_error="raise")


def test_a_transaction_shows_its_files_at_its_end_or_never(fs, here, mounted):
    (mounted / "old").touch(0o600)
    with pytest.raises(KeyError), fs.transaction:
        fs.pipe({f"{here}/old": b"discarded", f"{here}/new": b"discarded"})
        raise KeyError
    assert read_tree(mounted) == {"old": b""}

    with fs.transaction:
        fs.pipe({f"{here}/old": b"kept", f"{here}/new": b"kept too"})
        assert fs.cat(f"{here}/old") == b""
        assert not fs.exists(f"{here}/new")
        with pytest.raises(NotImplementedError, match="whole files"):
            fs.open(f"{here}/old", "ab")
    assert read_tree(mounted) == {"old": b"kept", "new": b"kept too"}
    assert stat.S_IMODE(fs.info(f"{here}/old")["mode"]) == 0o600


def test_failures_are_the_usual_exceptions(fs, here):
    fs.pipe(f"{here}/d/file", b"x")
    for attempt, name, kind, number in [
        (fs.open, "none", FileNotFoundError, errno.ENOENT),
        (fs.ls, "none", FileNotFoundError, errno.ENOENT),
        (fs.rm, "none", FileNotFoundError, errno.ENOENT),
        (fs.open, "d", IsADirectoryError, errno.EISDIR),
        (fs.rm, "d", IsADirectoryError, errno.EISDIR),
        (fs.info, "d/file/x", NotADirectoryError, errno.ENOTDIR),
        (fs.mkdir, "d", FileExistsError, errno.EEXIST),
        (fs.rmdir, "d", OSError, errno.ENOTEMPTY),
        (fs.touch, "n" * 300, OSError, errno.ENAMETOOLONG),
    ]:
        with pytest.raises(OSError) as caught:
            attempt(f"{here}/{name}")
        error = caught.value
        assert (type(error), error.errno, error.filename) == (kind, number, f"{here}/{name}")
    with pytest.raises(ValueError, match="null byte"):
        fs.rm_file(f"{here}/d/file\0other")
    with pytest.raises(ValueError, match="pcache:///PATH"):
        fs.rm(f"pcache://data{here}/d/file")
    assert fs.cat(f"{here}/d/file") == b"x"


def test_connecting_says_what_is_wrong(fs, scratch):
    with pytest.raises(OSError, match=str(scratch)):
        fsspec.filesystem("pcache", cluster=scratch)
    with pytest.raises(TypeError, match="key_file"):
        fsspec.filesystem("pcache", key_file=7)


def test_a_refused_listing_is_not_an_empty_one(mount, bucket, proxy):
    bucket.put_many({"open/a": b"", "shut/b": b""})
    fs = file_system(mount())
    proxy.on(query={"prefix": "shut/*"}).fail(403, "AccessDenied")
    for attempt in (lambda: fs.find("/"), lambda: fs.glob("/**"), lambda: fs.du("/")):
        with pytest.raises(OSError) as caught:
            attempt()
        assert caught.value.errno != errno.ENOENT
    proxy.clear()
    assert fs.find("/") == ["/open/a", "/shut/b"]


def test_names_need_not_be_utf8(mount, scratch):
    (scratch / "origin").mkdir()
    node = mount(source=scratch / "origin")
    fs, name = file_system(node), os.fsdecode(b"caf\xe9 100%")
    fs.pipe(f"/{name}", b"x")
    assert os.listdir(os.fsencode(node.path)) == [b"caf\xe9 100%"]
    assert fs.ls("/", detail=False) == [f"/{name}"]
    with pytest.raises(FileNotFoundError) as caught:
        fs.cat_file(b"/\xff")
    assert caught.value.filename == os.fsdecode(b"/\xff")


def test_links_are_read_through_but_never_walked_or_removed_through(fs, here, mounted):
    write_tree(mounted, {"kept/file": b"abc"})
    (mounted / "d").mkdir()
    for name, target in [("file", "../kept/file"), ("kept", "../kept"), ("lost", "none")]:
        (mounted / "d" / name).symlink_to(target)
    listed = [(each["type"], each["size"], each["islink"]) for each in fs.ls(f"{here}/d")]
    assert listed == [("file", 3, True), ("other", 0, True), ("other", 0, True)]
    assert fs.cat(f"{here}/d/kept/file") == b"abc"
    with pytest.raises(shutil.SameFileError):
        fs.cp_file(f"{here}/d/file", f"{here}/kept/file")
    fs.rm(f"{here}/d/kept", recursive=True)
    fs.rm(f"{here}/d", recursive=True)
    assert read_tree(mounted) == {"kept/file": b"abc"}


def test_mv_renames(fs, here, mounted):
    write_tree(mounted, {"a": b"a", "d/b": b"b", "d/c": b"c", "e/c": b"other"})
    number = fs.info(f"{here}/d/b")["ino"]
    fs.mv(f"{here}/a", f"{here}/d")
    fs.mv(f"{here}/d", f"{here}/new/d", recursive=True)
    fs.mv(f"{here}/new/d/[ab]", f"{here}/f/")
    fs.mv(f"{here}/f/a", f"pcache://{here}/f/a")
    with pytest.raises(FileExistsError):
        fs.mv([f"{here}/new/d/c", f"{here}/e/c"], f"{here}/f")
    with pytest.raises(FileNotFoundError) as caught:
        fs.mv(f"{here}/none", f"{here}/g/none")
    assert caught.value.filename == f"{here}/none"
    assert read_tree(mounted) == {"f/a": b"a", "f/b": b"b", "new/d/c": b"c", "e/c": b"other"}
    assert fs.info(f"{here}/f/b")["ino"] == number


def test_a_file_system_and_its_readers_pickle(fs, here):
    with fs.open(f"{here}/a", "wb") as file:
        file.write(b"abcdef")
        with pytest.raises(TypeError):
            pickle.dumps(file)
    with fs.open(f"{here}/a") as file:
        assert file.read(2) == b"ab"
        pickled = pickle.dumps((fs, file))
    fs.clear_instance_cache()
    other, file = pickle.loads(pickled)
    with file:
        assert other is not fs
        assert (other.cat(f"{here}/a"), file.read()) == (b"abcdef", b"cdef")


def test_a_cluster_is_named_by_an_option_or_a_url_and_files_move_between_its_links(
    serve, s3_server
):
    cluster = serve(workers=2)
    cluster.link("/other", Bucket(s3_server).url, endpoint=s3_server.endpoint)
    key, data = cluster.add_key("reader", "/other", "--read-only"), content(9 * MIB)
    with as_user_of(cluster):
        del os.environ["PCACHE_CLUSTER"], os.environ["PCACHE_SECRET"]
        fs = fsspec.filesystem("pcache", cluster=cluster.address, secret_file=cluster.secret_file)
        fs.pipe({"/data/d/large": data, "/data/d/e/small": b"x"})
        fs.mv("/data/d", "/other/d", recursive=True)
        assert fs.find("/") == ["/other/d/e/small", "/other/d/large"]

        url = f"pcache://{cluster.address}/other/d/large"
        with fsspec.open(url, key_file=key.file) as file:
            assert file.read() == data
            with pytest.raises(OSError) as caught:
                file.fs.rm(url)
        assert caught.value.errno in (errno.EACCES, errno.EROFS)
