"""Trains on two ranks, saves in the background, and resumes from the latest checkpoint.

pcache mount s3://bucket /mnt/data
python examples/checkpoints.py /mnt/data/run --steps 40
python examples/checkpoints.py /mnt/data/run --steps 80
pcache checkpoint ls /mnt/data/run
"""

import argparse
import os
import subprocess
import tempfile
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from pcache.torch import CheckpointReader, CheckpointWriter

RANKS = 2
SAVE_EVERY = 10


def train(rank: int, rendezvous: str, directory: Path, latest: str, steps: int) -> None:
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=RANKS)
    # A save in the background needs a group of its own, or its calls would mix with training's.
    savers = dist.new_group(backend="gloo")
    torch.manual_seed(0)
    layers = torch.nn.Linear(64, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.Adam(model.parameters())

    def state_at(step: int) -> dict[str, Any]:
        parameters, moments = get_state_dict(model, optimizer)
        return {"model": parameters, "optimizer": moments, "step": step}

    state = state_at(0)
    if latest:
        dcp.load(state, storage_reader=CheckpointReader(latest))
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )

    saving = None
    for step in range(state["step"] + 1, steps + 1):
        inputs = torch.randn(32, 64, generator=torch.Generator().manual_seed(step * RANKS + rank))
        loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % SAVE_EVERY == 0:
            if isinstance(saving, Future):
                saving.result()
            writer = CheckpointWriter(directory / f"step-{step}")
            saving = dcp.async_save(state_at(step), storage_writer=writer, process_group=savers)
            if rank == 0:
                print(f"step {step}: loss {loss.item():.4f}", flush=True)
    if isinstance(saving, Future):
        saving.result()
    dist.destroy_process_group()


def pcache(*words: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["pcache", *map(str, words)], capture_output=True, text=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("directory", type=Path, help="inside a PCache mount")
    parser.add_argument("--steps", type=int, default=40)
    args = parser.parse_args()

    args.directory.mkdir(parents=True, exist_ok=True)
    rule = pcache("checkpoint", "keep", args.directory, "--last", 2, "--persist-every", 20)
    if rule.returncode != 0:
        raise SystemExit(rule.stderr.strip())
    latest = pcache("checkpoint", "latest", args.directory).stdout.strip()
    print(f"resuming from {latest}" if latest else "starting afresh", flush=True)

    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as scratch:
        given = f"{scratch}/group", args.directory, latest, args.steps
        torch.multiprocessing.start_processes(train, given, RANKS, start_method="fork")  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    main()
