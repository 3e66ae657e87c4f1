"""While a call waits for the origin, Python can be interrupted, run threads, close and exit."""

import signal

import pytest

from pcache import Dataset
from support import content, in_background
from support.python import as_user_of, file_system, fold, run, started

DATA = content(100_000)


@pytest.fixture
def cold(mount, bucket, proxy):
    """A mount that has not read /file."""
    bucket.put("file", DATA)
    return mount()


def interrupt_during(held, node, setup, wait):
    """`wait` must end in KeyboardInterrupt while the origin is stalled, and then work."""
    program = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
{setup}
try:
    {wait}
except KeyboardInterrupt:
    print("interrupted", flush=True)
input()
sys.stdout.write(({wait}).hex())
"""
    with started(node, "-c", program) as process:
        held.wait()
        process.send_signal(signal.SIGINT)
        assert in_background(process.stdout.readline).result(30) == "interrupted\n"
        held.release()
        assert bytes.fromhex(process.communicate("\n", timeout=60)[0]) == DATA


@pytest.mark.parametrize(
    "wait",
    [
        "fs.open('/file').read(100_000)",
        "fs.cat_ranges(['/file'] * 2, [0, 50_000], [100_000, 60_000])[0]",
    ],
)
def test_ctrl_c_ends_a_read(cold, proxy, wait):
    held = proxy.on("get", key="file").hold()
    interrupt_during(held, cold, "import fsspec; fs = fsspec.filesystem('pcache')", wait)


def test_ctrl_c_is_not_taken_for_a_missing_file(cold, proxy):
    held = proxy.hang()
    setup = "import fsspec; fs = fsspec.filesystem('pcache')"
    interrupt_during(held, cold, setup, "fs.exists('/file') and fs.cat('/file')")


def test_ctrl_c_ends_a_batch(mount, proxy):
    node = mount()
    name = fold(node, {"a": DATA, "b": b"b"})
    node.remount(fresh_state=True).run("dataset", "import", "--recover", node.path)
    held = proxy.on("get", key="*.tar").hold()
    setup = f"import pcache; files = pcache.Dataset({name!r})"
    interrupt_during(held, node, setup, "files.read_batch([0, 1])[0]")


def test_a_handler_that_does_not_raise_runs_and_the_read_goes_on(cold, proxy):
    program = """
import fsspec, signal
signal.signal(signal.SIGUSR1, lambda *_: print("handled", flush=True))
print(fsspec.filesystem("pcache").cat("/file").hex())
"""
    held = proxy.on("get", key="file").hold()
    with started(cold, "-c", program) as process:
        held.wait()
        process.send_signal(signal.SIGUSR1)
        assert in_background(process.stdout.readline).result(30) == "handled\n"
        held.release()
        assert bytes.fromhex(process.communicate(timeout=60)[0]) == DATA


def test_other_threads_run_during_a_read_and_may_close_the_file(cold, proxy):
    # In a program, where a read that kept the GIL could not also stop this test and its proxy.
    program = """
import concurrent.futures, fsspec
file, buffer = fsspec.filesystem("pcache").open("/file"), bytearray(100_000)
reading = concurrent.futures.ThreadPoolExecutor().submit(file.read_ranges, [(0, buffer)])
input()
file.close()
print(file.closed, reading.done(), flush=True)
print(reading.result(), buffer.hex())
"""
    held = proxy.on("get", key="file").hold()
    with started(cold, "-c", program) as process:
        held.wait()
        print(file=process.stdin, flush=True)
        assert in_background(process.stdout.readline).result(30) == "True False\n"
        held.release()
        assert process.communicate(timeout=60)[0] == f"[100000] {DATA.hex()}\n"


def test_a_dataset_may_be_closed_during_a_batch(mount, proxy):
    node = mount()
    name = fold(node, {"a": DATA})
    node.remount(fresh_state=True).run("dataset", "import", "--recover", node.path)
    with as_user_of(node), Dataset(name) as files:
        held = proxy.on("get", key="*.tar").hold()
        reading = in_background(files.read_batch, [0])
        held.wait()
    with pytest.raises(ValueError, match="closed"):
        files.read_batch([0])
    held.release()
    assert reading.result(60) == [DATA]


def test_a_program_exits_cleanly_under_its_daemon_threads(cold):
    assert file_system(cold).cat("/file") == DATA
    program = """
import fsspec, threading
fs, running = fsspec.filesystem("pcache"), threading.Barrier(5)

def read():
    file = fs.open("/file")
    running.wait()
    while True:
        file.read_ranges([(0, bytearray(100_000))])

for _ in range(4):
    threading.Thread(target=read, daemon=True).start()
running.wait()
"""
    run(cold, "-c", program)


def test_a_file_left_open_is_written_at_exit(cold):
    run(cold, "-c", "import fsspec; f = fsspec.filesystem('pcache').open('/a', 'w'); f.write('x')")
    assert (cold / "a").read_text() == "x"
