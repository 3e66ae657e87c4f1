"""MLPerf-shaped training: how many simulated accelerators a system keeps busy."""

import multiprocessing
import os
import random
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import BrokenBarrierError

from bench.data import MIB, Part
from bench.workloads import WrongBytesError

MOST_ACCELERATORS = 256
RESOLUTION = 0.05
LEAST_BATCHES = 4
STARTING_SECONDS = 100

# Takes a seed, in an accelerator's own process, and returns a function that reads one batch.
Loader = Callable[[int], Callable[[], object]]
# Has an accelerator's loader thread read one batch.
StartBatch = Callable[[], Future[object]]


@dataclass(frozen=True)
class Shape:
    name: str
    sample_bytes: int
    samples_a_file: int
    batch: int
    compute_seconds: float
    pass_mark: float

    @property
    def suits_read_batch(self) -> bool:
        """It returns whole files, and all of a batch at once."""
        return self.samples_a_file == 1 and self.batch * self.sample_bytes < 64 * MIB

    def part(self, total_bytes: int) -> Part:
        file_bytes = self.sample_bytes * self.samples_a_file
        count = min(max(total_bytes // file_bytes, 1), 500)
        return Part(self.name, [f"{i:04}.bin" for i in range(count)], file_bytes)


SHAPES = [
    Shape("unet3d", 146_600_628, 1, 7, 0.323, 0.90),
    Shape("resnet50", 114_660, 1251, 400, 0.224, 0.90),
    Shape("cosmoflow", 2_828_486, 1, 1, 0.0035, 0.70),
    Shape("retinanet", 322_957, 1, 24, 0.04755, 0.85),
]


def read_files(shape: Shape, files: list[Path], seed: int) -> Callable[[], object]:
    choice = random.Random(seed)
    buffer = memoryview(bytearray(MIB))

    def read(file_path: Path, first_sample: int, samples: int) -> None:
        with open(file_path, "rb", buffering=0) as file:
            file.seek(first_sample * shape.sample_bytes)
            for _ in range(samples):
                left = shape.sample_bytes
                while left:
                    if not (count := file.readinto(buffer[:left])):
                        raise EOFError(file_path)
                    left -= count

    def load_batch() -> None:
        run = min(shape.batch, shape.samples_a_file)
        for _ in range(shape.batch // run):
            read(choice.choice(files), choice.randrange(shape.samples_a_file - run + 1), run)

    return load_batch


def read_batches(shape: Shape, mount: Path, original: Path, seed: int) -> Callable[[], object]:
    """From the dataset that is named after the shape."""
    import pcache

    choice = random.Random(seed)
    dataset = pcache.Dataset(shape.name, cluster=mount)
    # An epoch warms the cache, and this process's mappings of it. The first process checks it.
    for index, content in enumerate(dataset):
        if seed == 0 and content != (original / dataset.path(index)).read_bytes():
            raise WrongBytesError(dataset.path(index))
    return lambda: dataset.read_batch(choice.choices(range(len(dataset)), k=shape.batch))


def utilisation(shape: Shape, seconds: float, start_batch: StartBatch) -> float:
    """One accelerator, which sleeps through a batch while its loader reads the next."""
    batches = max(round(seconds / shape.compute_seconds), LEAST_BATCHES)
    start = time.perf_counter()
    for _ in range(batches):
        following = start_batch()
        time.sleep(shape.compute_seconds)
        following.result()
        if time.perf_counter() - start > batches * shape.compute_seconds / shape.pass_mark:
            return 0
    return batches * shape.compute_seconds / (time.perf_counter() - start)


def batch_rate(seconds: float, start_batch: StartBatch) -> float:
    batches, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        start_batch().result()
        batches += 1
    return batches / elapsed


def in_step(count: int, loader: Loader, work: Callable[[StartBatch], float]) -> list[float]:
    """Runs `work` in `count` processes, which start and leave together."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(count, timeout=STARTING_SECONDS)
    figures = context.RawArray("d", count)

    def run(seed: int) -> None:
        try:
            with ThreadPoolExecutor(1) as thread:
                load_batch = loader(seed)

                def start_batch() -> Future[object]:
                    return thread.submit(load_batch)

                # As in MLPerf, starting up does not count. Two batches are alive at once, and the
                # memory for them is slow the first time.
                for batch in (start_batch(), start_batch()):
                    batch.result()
                del batch
                barrier.wait()
                figures[seed] = work(start_batch)
                barrier.wait()
        except BrokenBarrierError:
            sys.exit(1)
        except BaseException:
            barrier.abort()
            raise

    processes = [context.Process(target=run, args=(seed,), daemon=True) for seed in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(process.exitcode != 0 for process in processes):
        raise RuntimeError("an accelerator's loader failed")
    return [figures[seed] for seed in range(count)]


def guess(shape: Shape, loader: Loader, seconds: float) -> float:
    """How many accelerators would pass, if they got all that a reader on each core can read."""
    rates = in_step(len(os.sched_getaffinity(0)), loader, partial(batch_rate, seconds))
    return sum(rates) * shape.compute_seconds / shape.pass_mark


def most_kept_busy(shape: Shape, loader: Loader, guessed: float, seconds: float) -> int:
    """The largest number that all stay above the pass mark, to within RESOLUTION.

    It steps away from the guess until the outcome changes, and then bisects.
    """
    work = partial(utilisation, shape, seconds)
    good, bad = 0, MOST_ACCELERATORS + 1
    count, step = round(guessed), max(round(2 * RESOLUTION * guessed), 1)
    while bad - good > max(RESOLUTION * good, 1):
        count = min(max(count, good + 1), bad - 1)
        if min(in_step(count, loader, work)) >= shape.pass_mark:
            good, count = count, min(count + step, (count + bad) // 2)
        else:
            bad, count = count, max(count - step, (good + count) // 2)
        step *= 2
    return good
