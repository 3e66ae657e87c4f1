"""What the cache keeps, what it fetches, and what it does when it is too small."""

import hashlib
import mmap
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import KIB, MIB, content, write_synced, write_tree


def cache(fs):
    return fs.status()["cache"]


def read_uncached(path):
    """Reads a file, past whatever the kernel has kept of it."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return file.read()


def bytes_on_disk(directory):
    done = subprocess.run(["du", "-sB1", directory], capture_output=True, text=True, check=False)
    return int(done.stdout.split()[0])


def make_sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


@pytest.fixture
def origin(scratch):
    (scratch / "origin").mkdir()
    return scratch / "origin"


def test_a_file_four_times_the_cache_is_fetched_once_within_the_cap(mount, origin, scratch):
    piece = content(MIB)
    with (origin / "large").open("wb") as file:
        file.writelines(b"%08d" % number + piece[8:] for number in range(256))
    fs = mount("--cache-dir", scratch / "cache", "--cache-size", "64M", source=origin)

    with (fs / "large").open("rb") as file:
        for number in range(256):
            assert file.read(MIB) == b"%08d" % number + piece[8:]
            if number % 32 == 31:
                assert bytes_on_disk(scratch / "cache") <= 64 * MIB
    assert cache(fs)["fetched_bytes"] <= 1.05 * 256 * MIB


def test_dirty_data_is_never_evicted(mount, bucket, proxy):
    cold = content(32 * MIB)
    bucket.put_many({"cold-0": cold, "cold-1": cold})
    uploads = proxy.on(method="PUT").hold()
    fs = mount("--cache-size", "32M")
    written = {f"dirty-{n}": content(5 * MIB, n) for n in range(4)}
    for name, data in written.items():
        write_synced(fs / name, data)

    assert (fs / "cold-0").read_bytes() == (fs / "cold-1").read_bytes() == cold
    assert cache(fs)["evicted_bytes"] > 32 * MIB
    assert cache(fs)["dirty_bytes"] == 20 * MIB
    assert {name: read_uncached(fs / name) for name in written} == written
    uploads.release()
    fs.persist()
    assert bucket.files("dirty") == written


def test_nothing_is_fetched_again_after_sigkill(mount, bucket, proxy):
    files = {f"small/{n}": content(20 * KIB, n) for n in range(50)} | {"large": content(9 * MIB)}
    bucket.put_many(files)
    fs = mount()
    fs.run("warm", fs.path)
    fs.kill()
    proxy.forget()
    fs.start()

    assert {name: (fs / name).read_bytes() for name in files} == files
    assert proxy.bytes_downloaded() == 0


@pytest.mark.parametrize(("count", "size"), [(640, 64 * KIB), (40, 6 * MIB)])
def test_epochs_hit_as_often_as_the_cache_is_large_and_a_new_dataset_takes_over(
    mount, origin, count, size
):
    data = content(size)
    write_tree(origin, {f"{name}/{n}": data for name in ("old", "new") for n in range(count)})
    fs = mount("--cache-size", count * size * 4 // 10, source=origin)
    chance = random.Random(1)

    def hits_in_an_epoch_of(name):
        before = cache(fs)["fetched_bytes"]
        for number in chance.sample(range(count), count):
            assert read_uncached(fs / f"{name}/{number}") == data
        return 1 - (cache(fs)["fetched_bytes"] - before) / (count * size)

    old = [hits_in_an_epoch_of("old") for _ in range(3)]
    new = [hits_in_an_epoch_of("new") for _ in range(4)]
    assert min(old[1:]) >= 0.9 * 0.4, (old, new)
    assert new[-1] >= 0.9 * 0.4, (old, new)


def test_a_thousand_open_files_stay_within_the_memory_budget(mount, origin):
    for number in range(1000):
        make_sparse(origin / str(number), 16 * MIB)
    fs = mount("--memory", "512M", "--cache-size", "256M", source=origin)
    # Reading every file to its end would move 16 GB. One in twenty is; the rest start read-ahead.
    script = """if True:
        import resource, sys
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        files = [open(f"{sys.argv[1]}/{number}", "rb") for number in range(1000)]
        for number, file in enumerate(files):
            size = 16 << 20 if number % 20 == 0 else 256 << 10
            assert file.read(size) == bytes(size)
    """
    subprocess.run([sys.executable, "-c", script, fs.path], check=True)
    assert fs.memory_bytes("VmHWM") <= 512 * MIB * 1.2


def test_a_long_read_is_fetched_in_large_requests(mount, bucket, proxy):
    data = content(64 * MIB) * 4
    bucket.put("model", data)
    # The window grows with the cache.
    with (mount("--cache-size", "8G") / "model").open("rb", buffering=0) as file:
        for offset in range(0, len(data), MIB):
            assert file.read(MIB) == data[offset : offset + MIB]
    assert proxy.bytes_downloaded("model") == len(data)
    assert len(proxy.requests("get", key="model")) < 100


def test_eight_threads_faulting_a_mapped_model_are_read_ahead_of(mount, bucket, proxy):
    region = 16 * MIB
    model = content(8 * region)
    bucket.put("model", model)
    fs = mount()

    with (
        (fs / "model").open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped,
        memoryview(mapped) as view,
        ThreadPoolExecutor(8) as threads,
    ):
        # Hashing lets go of the interpreter's lock, so the threads really fault side by side.
        def load(source, start):
            return hashlib.sha1(source[start : start + region]).digest()

        starts = range(0, len(model), region)
        loaded = list(threads.map(lambda start: load(view, start), starts))
    assert loaded == [load(model, start) for start in starts]
    assert proxy.bytes_downloaded("model") == len(model)
    # Faults alone would make a request of every 128 KiB.
    assert len(proxy.requests(method="GET", key="model")) <= len(model) // (400 * KIB)


@pytest.mark.parametrize("backwards", [False, True])
def test_reading_a_scattered_eighth_fetches_little_more(mount, origin, backwards):
    make_sparse(origin / "large", 512 * MIB)
    fs = mount(source=origin)
    pieces = sorted(random.Random(1).sample(range(512), 64), reverse=backwards)

    with (fs / "large").open("rb", buffering=0) as file:
        for piece in pieces:
            assert os.pread(file.fileno(), MIB, piece * MIB) == bytes(MIB)
    assert 64 * MIB <= cache(fs)["fetched_bytes"] <= 1.5 * 64 * MIB
