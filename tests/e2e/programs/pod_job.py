"""pod_job.py NAME: the main job in a pod with a version of that dataset at /images, and /out."""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

import pcache
from pcache.torch import CheckpointReader, CheckpointWriter


def digest(files):
    return hashlib.sha256(b"".join(files[name] for name in sorted(files))).hexdigest()


def soon(holds):
    deadline = time.monotonic() + 20
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.1)
    return holds()


def is_preloaded(path):
    with path.open("rb") as file:
        return "memfd" in os.readlink(f"/proc/self/fd/{file.fileno()}")


def has_mapped_a_pack():
    images.read_batch(range(len(images)))
    return "pcache.data" in Path("/proc/self/maps").read_text()


def bytes_sent():
    lines = Path("/proc/self/net/dev").read_text().splitlines()[2:]
    return sum(int(line.split(":")[1].split()[8]) for line in lines)


paths = sorted(path for path in Path("/images").rglob("*") if path.is_file())
report = {"posix": digest({str(path): path.read_bytes() for path in paths})}
Path("/out/log").write_text("by POSIX")

images = pcache.Dataset(sys.argv[1])
batch = images.read_batch(range(len(images)))
report["sdk"] = digest({images.path(index): data for index, data in enumerate(batch)})
report["reference"] = images.reference
report["mapped"] = soon(has_mapped_a_pack)
report["preloaded"] = soon(lambda: is_preloaded(paths[0]))

state = {"weights": torch.arange(4 << 20, dtype=torch.int32)}
before = bytes_sent()
dcp.save(state, storage_writer=CheckpointWriter("/out/step-1"), no_dist=True)
loaded = {"weights": torch.zeros(4 << 20, dtype=torch.int32)}
dcp.load(loaded, storage_reader=CheckpointReader("/out/step-1"), no_dist=True)
report["restored"] = torch.equal(state["weights"], loaded["weights"])
report["copies_sent"] = round((bytes_sent() - before) / state["weights"].nbytes)
print(json.dumps(report))
