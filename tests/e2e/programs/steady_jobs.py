"""steady_jobs.py JOB MOUNT: uses a mount and checks what it gets, until standard input ends.

Prints "started", and at the end how many rounds it made. Any error ends it.
"""

import functools
import itertools
import mmap
import os
import random
import select
import sys
import time
from pathlib import Path

PAGE = 4096
MIB = 1 << 20
ROOT = Path(sys.argv[2])
dice = random.Random(sys.argv[1])


def rounds():
    print("started", flush=True)
    for number in itertools.count():
        if select.select([sys.stdin], [], [], 0.002)[0]:
            print(number)
            return
        yield number


@functools.cache
def model():
    return random.Random("model").randbytes(24 * MIB)


def forget(descriptor):
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def read():
    small = {path: path.read_bytes() for path in (ROOT / "small").rglob("*") if path.is_file()}
    held = os.open(ROOT / "model", os.O_RDONLY)
    for _ in rounds():
        forget(held)
        offset, length = dice.randrange(23 * MIB), dice.randrange(1, MIB)
        assert os.pread(held, length, offset) == model()[offset : offset + length]
        path = dice.choice(list(small))
        assert path.read_bytes() == small[path]


def map_():
    source = os.open(ROOT / "model", os.O_RDONLY)
    target = os.open(ROOT / "mapped", os.O_RDWR | os.O_CREAT)
    expected = bytearray(MIB)
    os.ftruncate(target, len(expected))
    with mmap.mmap(source, 0, prot=mmap.PROT_READ) as weights, mmap.mmap(target, 0) as output:
        for number in rounds():
            weights.madvise(mmap.MADV_DONTNEED)
            forget(source)
            offset, to = dice.randrange(23 * MIB), dice.randrange(MIB - PAGE)
            assert weights[offset : offset + PAGE] == model()[offset : offset + PAGE]
            output[to : to + PAGE] = expected[to : to + PAGE] = weights[offset : offset + PAGE]
            if number % 10 == 0:
                output.flush()
        output.flush()
    os.close(target)
    assert read_afresh("mapped") == expected


def append():
    log, expected = os.open(ROOT / "appended", os.O_WRONLY | os.O_CREAT | os.O_APPEND), bytearray()
    for _ in rounds():
        record = dice.randbytes(dice.randrange(1, 3 * PAGE))
        assert os.write(log, record) == len(record)
        expected += record
    os.close(log)
    assert read_afresh("appended") == expected


def overwrite():
    file, expected = os.open(ROOT / "overwritten", os.O_RDWR | os.O_CREAT), bytearray(2 * MIB)
    os.write(file, expected)
    for number in rounds():
        offset, data = dice.randrange(MIB), dice.randbytes(dice.randrange(1, 100_000))
        assert os.pwrite(file, data, offset) == len(data)
        expected[offset : offset + len(data)] = data
        if number % 20 == 0:
            os.fsync(file)
        if number % 7 == 0:
            forget(file)
            offset = dice.randrange(MIB)
            assert os.pread(file, 200_000, offset) == expected[offset : offset + 200_000]
    os.close(file)
    assert read_afresh("overwritten") == expected


def large():
    """Each write fills the whole of a request."""
    name = f"large-{os.getpid()}"
    file = os.open(ROOT / name, os.O_WRONLY | os.O_CREAT)
    for number in rounds():
        data = number.to_bytes(8) * (MIB // 8)
        assert os.pwrite(file, data, 0) == MIB
        time.sleep(0.008)
    os.close(file)
    assert read_afresh(name) == data


def names():
    """Each of these calls fails if it takes effect twice."""
    (ROOT / "names").mkdir()
    for number in rounds():
        directory = ROOT / f"names/{number}"
        directory.mkdir()
        with (directory / "a").open("xb") as file:
            file.write(b"%d" % number)
        os.link(directory / "a", directory / "b")
        (directory / "s").symlink_to("c")
        (directory / "b").rename(directory / "c")
        (directory / "a").unlink()
        assert (directory / "s").read_bytes() == b"%d" % number
        for name in "cs":
            (directory / name).unlink()
        directory.rmdir()
    assert os.listdir(ROOT / "names") == []


def read_afresh(name):
    with (ROOT / name).open("rb", buffering=0) as file:
        forget(file.fileno())
        return file.readall()


JOBS = {
    "read": read,
    "map": map_,
    "append": append,
    "overwrite": overwrite,
    "large": large,
    "names": names,
}
JOBS[sys.argv[1]]()
