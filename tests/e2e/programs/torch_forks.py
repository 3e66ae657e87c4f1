"""Starts loader workers over and over while a thread reads. Prints how many there were.

Arguments: DATASET FILE METHOD ROUNDS WORKERS. A sample starts with its index, and FILE is sample 0.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import fsspec
from torch.utils.data import DataLoader

from pcache import Dataset


class Samples:
    def __init__(self, dataset, file):
        self.dataset, self.file = dataset, file

    def __getitem__(self, index):
        head = bytearray(2)
        self.file.read_ranges([(0, head)])
        assert head == b"0 "
        assert int(self.dataset[index].split()[0]) == index
        return os.getpid()


def read_until(done, samples, fs):
    while not done.wait(0.002):
        assert fs.cat_file(samples.file.path) == samples.dataset.read_batch(range(50))[0]
        samples[1]


def end_children_in_every_way(samples):
    for end in (sys.exit, lambda: os._exit(0), lambda: os.kill(os.getpid(), signal.SIGKILL)):
        for reads in (False, True):
            if (child := os.fork()) == 0:
                if reads:
                    samples[2]
                end()
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL)


def main(reference, path, method, rounds, workers):
    warnings.filterwarnings("ignore", "This DataLoader will create|.* is multi-threaded")
    multiprocessing.set_forkserver_preload(["pcache.torch", "pcache.fsspec"])
    fs = fsspec.filesystem("pcache")
    samples = Samples(Dataset(reference), fs.open(path))
    unfinished = fs.open(f"{path}.{method}", "wb")
    unfinished.write(b"before ")
    if method == "fork":
        end_children_in_every_way(samples)

    gc.freeze()  # Or a collection in each child copies all of PyTorch's objects.
    options = {"num_workers": workers, "multiprocessing_context": method, "timeout": 100}
    loader = DataLoader(samples, None, sampler=range(workers), prefetch_factor=1, **options)
    done, readers = threading.Event(), 0
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read_until, done, samples, fs)
        try:
            for _ in range(rounds):
                readers += len(set(loader) - {os.getpid()})
        finally:
            done.set()
        reading.result()
    with unfinished:
        unfinished.write(b"after")
    print(readers)


if __name__ == "__main__":
    main(*sys.argv[1:4], *map(int, sys.argv[4:]))
