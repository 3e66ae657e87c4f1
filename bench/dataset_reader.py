"""The programs that the dataset rows time. Each prints its figures as JSON.

Usage: python -m bench.dataset_reader files DIRECTORY ORIGINAL SECONDS
       python -m bench.dataset_reader batches MOUNT DATASET ORIGINAL SECONDS
       python -m bench.dataset_reader open MOUNT DATASET FILES
       python -m bench.dataset_reader stream DIRECTORY ORIGINAL
       python -m bench.dataset_reader shuffle MOUNT DATASET PROCESSES SECONDS
"""

import json
import multiprocessing
import random
import sys
from pathlib import Path
from time import perf_counter

from bench import workloads
from bench.workloads import SAMPLE_BYTES, WrongBytesError, typical

BATCH_FILES = 256


def names_in(original: Path) -> list[str]:
    return sorted(str(path.relative_to(original)) for path in original.glob("*/*"))


def files(directory: Path, original: Path, seconds: float) -> dict[str, float]:
    """The reader of the `warm-small` row, which knows nothing of PCache."""
    names = workloads.shuffled(names_in(original), 2)
    rate = typical(lambda: workloads.read_files(directory, original, names, 1)[0].rate, seconds)
    workloads.verify_files(directory, original, names)
    return {"warm": rate}


def batches(mount: Path, reference: str, original: Path, seconds: float) -> dict[str, float]:
    import pcache

    def epoch(dataset: pcache.Dataset, start: float) -> float:
        order = random.sample(range(len(dataset)), len(dataset))
        samples = [
            (len(content), content[-SAMPLE_BYTES:])
            for first in range(0, len(order), BATCH_FILES)
            for content in dataset.read_batch(order[first : first + BATCH_FILES])
        ]
        rate = len(order) / (perf_counter() - start)
        for index, sample in zip(order, samples, strict=True):
            workloads.check_samples(original / dataset.path(index), [sample])
        return rate

    random.seed(1)
    start = perf_counter()  # The first epoch pays for connecting, and for the manifest.
    with pcache.Dataset(reference, cluster=mount) as dataset:
        first = epoch(dataset, start)
        names = names_in(original)
        if len(names) != len(dataset) or any(
            dataset[name] != (original / name).read_bytes() for name in names
        ):
            raise WrongBytesError(reference)
        return {"first": first, "warm": typical(lambda: epoch(dataset, perf_counter()), seconds)}


def opening(mount: Path, reference: str, count: int) -> dict[str, float]:
    """From before the process has connected, until it has a file's path."""
    import pcache

    start = perf_counter()
    with pcache.Dataset(reference, cluster=mount) as dataset:
        path = dataset.path(count // 2)
        seconds = perf_counter() - start
        if len(dataset) != count or dataset.index(path) != count // 2:
            raise WrongBytesError(reference)
    return {"ms": seconds * 1e3}


def stream(directory: Path, original: Path) -> dict[str, float]:
    """Every file in turn, on one thread."""
    passes = [
        workloads.read_large(directory / path.name, path) for path in sorted(original.iterdir())
    ]
    return {"rate": sum(each.done for each in passes) / sum(each.seconds for each in passes)}


def shuffle(mount: Path, reference: str, seconds: float) -> float:
    """Files a second, of a dataset in which each ends with its own path."""
    import pcache

    with pcache.Dataset(reference, cluster=mount) as dataset:
        order, ends = random.sample(range(len(dataset)), len(dataset)), list[bytes]()
        start = perf_counter()
        while len(ends) < len(order) and perf_counter() - start < seconds:
            batch = dataset.read_batch(order[len(ends) : len(ends) + BATCH_FILES])
            ends += [content[-SAMPLE_BYTES:] for content in batch]
        rate = len(ends) / (perf_counter() - start)
        for index, end in zip(order, ends, strict=False):
            if not end.endswith(dataset.path(index).encode()):
                raise WrongBytesError(dataset.path(index))
    return rate


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["files", directory, original, seconds]:
            print(json.dumps(files(Path(directory), Path(original), float(seconds))))
        case ["batches", mount, reference, original, seconds]:
            print(json.dumps(batches(Path(mount), reference, Path(original), float(seconds))))
        case ["open", mount, reference, count]:
            print(json.dumps(opening(Path(mount), reference, int(count))))
        case ["stream", directory, original]:
            print(json.dumps(stream(Path(directory), Path(original))))
        case ["shuffle", mount, reference, processes, seconds]:
            with multiprocessing.get_context("fork").Pool(int(processes)) as pool:
                work = [(Path(mount), reference, float(seconds))] * int(processes)
                print(json.dumps({"rate": sum(pool.starmap(shuffle, work, chunksize=1))}))
        case _:
            sys.exit(__doc__)
