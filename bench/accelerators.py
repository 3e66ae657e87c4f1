"""MLPerf-shaped training: how many simulated accelerators a file system keeps busy."""

import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.data import MIB, Part

MOST_ACCELERATORS = 128
LEAST_BATCHES = 4


@dataclass(frozen=True)
class Shape:
    name: str
    sample_bytes: int
    samples_a_file: int
    batch: int
    compute_seconds: float
    pass_mark: float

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


def utilisation(shape: Shape, files: list[Path], seed: int, seconds: float) -> float:
    """One accelerator, which sleeps through a batch while its loader reads the next."""
    choice = random.Random(seed)
    buffer = memoryview(bytearray(MIB))

    def read(file_path: Path, first_sample: int, samples: int) -> None:
        with file_path.open("rb", buffering=0) as file:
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

    batches = max(round(seconds / shape.compute_seconds), LEAST_BATCHES)
    with ThreadPoolExecutor(1) as loader:
        load_batch()  # As in MLPerf, the wait for the first batch does not count.
        start = time.perf_counter()
        for _ in range(batches):
            following = loader.submit(load_batch)
            time.sleep(shape.compute_seconds)
            following.result()
            if time.perf_counter() - start > batches * shape.compute_seconds / shape.pass_mark:
                return 0
        return batches * shape.compute_seconds / (time.perf_counter() - start)


def most_kept_busy(shape: Shape, files: list[Path], seconds: float) -> int:
    """The largest number that all stay above the pass mark, found by doubling and bisection."""

    def passes(count: int) -> bool:
        with ProcessPoolExecutor(count, multiprocessing.get_context("fork")) as pool:
            runs = [pool.submit(utilisation, shape, files, seed, seconds) for seed in range(count)]
            return all(run.result() >= shape.pass_mark for run in runs)

    good, bad = 0, 1
    while bad <= MOST_ACCELERATORS and passes(bad):
        good, bad = bad, 2 * bad
    while good < MOST_ACCELERATORS and bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if passes(middle) else (good, middle)
    return good
