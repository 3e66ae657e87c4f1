"""What it costs a mount to be watched, and how long it pauses when its daemon is replaced."""

import os
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from bench import workloads
from bench.cluster_trials import ClusterTrial, Figures, Rig
from bench.rows import UNWATCHED
from bench.systems import PCACHE, serve
from tests.e2e.support.mount import Mount
from tests.e2e.support.netns import Loopback

# The speed of a shared machine drifts by more than the mounts differ, so they alternate.
TURNS = 100
TURN_SECONDS = 0.05
SCRAPE_SECONDS = 1
PAGE = bytes(4096)
REPLACEMENTS = 10


@contextmanager
def scraping(address: str) -> Iterator[None]:
    done = threading.Event()

    def scrape() -> None:
        while not done.wait(SCRAPE_SECONDS):
            with urllib.request.urlopen(f"http://{address}/metrics", timeout=10) as response:
                response.read()

    thread = threading.Thread(target=scrape)
    thread.start()
    try:
        yield
        if not thread.is_alive():
            raise RuntimeError("a scrape failed")
    finally:
        done.set()
        thread.join()


def rate(step: Callable[[int], object]) -> float:
    began, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < TURN_SECONDS:
        step(count)
        count += 1
    return count / elapsed


def reading(paths: list[Path]) -> float:
    return rate(lambda count: paths[count % len(paths)].read_bytes())


def writing(path: Path) -> float:
    with path.open("wb", buffering=0) as file:
        figure = rate(lambda _: file.write(PAGE))
    path.unlink()
    return figure


def cost_of_watching(rig: Rig) -> Figures:
    small = rig.data.small
    origin, names = rig.local_copy(small), workloads.shuffled(small.names, 0)[:500]
    with ExitStack() as cleanup:
        loopback = cleanup.enter_context(closing(Loopback()))
        address = f"{loopback.switch.address}:{loopback.new_port()}"

        def mount(binary: Path | str, *flags: str) -> Path:
            home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=rig.work)))
            words = [binary, "mount", origin, home / "mnt", "--state", home / "state"]
            words += ["--foreground", "--upload-delay=1h", *flags]
            point = serve(list(map(str, words)), home, cleanup).path
            workloads.verify_files(point, origin, names)
            return point

        points = {
            PCACHE: mount(rig.binary, "--http", address),
            UNWATCHED: mount(os.environ.get("PCACHE_BASELINE", rig.binary)),
        }
        subprocess.run(
            [rig.binary, "trace", points[PCACHE], "--duration=1s"], check=True, capture_output=True
        )
        time.sleep(5)  # Until the daemon sees that the trace has ended.
        cleanup.enter_context(scraping(address))
        works: dict[str, Callable[[Path], float]] = {
            "watched-reads": lambda point: reading([point / name for name in names]),
            "watched-writes": lambda point: writing(point / "written"),
        }
        for row, work in works.items():
            rates: dict[str, list[float]] = {system: [] for system in points}
            for turn in range(TURNS):
                for system in workloads.shuffled(points, turn):
                    rates[system].append(work(points[system]))
            for system, figures in rates.items():
                yield row, system, statistics.median(figures)


def longest_wait(path: Path, disturb: Callable[[], None]) -> float:
    """The longest that one write took while the mount was being disturbed."""
    done, waits = threading.Event(), [0.0]

    def write() -> None:
        with path.open("wb", buffering=0) as file:
            while not done.wait(0.001):
                began = time.perf_counter()
                file.write(PAGE)
                waits.append(time.perf_counter() - began)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        for _ in range(REPLACEMENTS):
            time.sleep(0.5)
            disturb()
        if not thread.is_alive():
            raise RuntimeError("a write failed")
    finally:
        done.set()
        thread.join()
    return max(waits)


def pauses(rig: Rig) -> Figures:
    small = rig.data.small
    origin = rig.local_copy(small)
    with tempfile.TemporaryDirectory(dir=rig.work) as directory:
        home = Path(directory)
        binaries = [Path(shutil.copy(rig.binary, home / name)) for name in ("one", "two")]
        flags = ["--upload-delay=1h"]
        with closing(Mount(rig.binary, home / "node", str(origin), flags, os.environ, 300)) as fs:
            workloads.verify_files(fs.start().path, origin, small.names)

            def upgrade() -> None:
                binaries.reverse()
                fs.upgrade(binaries[0])

            yield "crash-pause", PCACHE, longest_wait(fs / "written", fs.crash)
            yield "upgrade-pause", PCACHE, longest_wait(fs / "written", upgrade)


WATCHING_TRIALS = {
    "watched-reads": ClusterTrial(cost_of_watching),
    "crash-pause": ClusterTrial(pauses, once=True),
}
