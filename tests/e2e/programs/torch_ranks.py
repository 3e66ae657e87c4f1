"""Two gloo ranks share an epoch. Prints what the first gathered. Arguments: DATASET SCRATCH_FILE"""

import json
import os
import sys

import torch.distributed
import torch.multiprocessing
from torch.utils.data import DataLoader

from pcache import Dataset
from pcache.torch import PackShuffleSampler


def work(rank, dataset, rendezvous):
    torch.distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=2)
    sampler = PackShuffleSampler(dataset, window=3)
    seen = []
    for batch in DataLoader(dataset, 10, sampler=sampler, collate_fn=list):
        torch.distributed.barrier()  # As a training step would: a rank with more batches hangs.
        seen += [int(data.split()[0]) for data in batch]
    shares = [None, None]
    torch.distributed.all_gather_object(shares, seen)
    if rank == 0:
        print(json.dumps(shares))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    arguments = Dataset(sys.argv[1]), sys.argv[2]
    torch.multiprocessing.start_processes(work, arguments, nprocs=2, start_method="fork")
