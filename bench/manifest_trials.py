"""The manifest's rows. manifest_load builds and reads one with no mount or origin in the way."""

import json
import subprocess
from functools import partial
from pathlib import Path

from bench.data import FULL, Data
from bench.rows import MANIFEST_SIZES
from bench.systems import PCACHE, PCache, System
from bench.trials import Figures, Trial

FILES_A_FOLDER = 1300  # As in ImageNet.
QUICK_SHARE = 100


def load(system: System, data: Data, files: int, names: str) -> dict[str, float]:
    assert isinstance(system, PCache)
    program = Path(system.binary).with_name("manifest_load")
    if not program.exists():
        program = Path(__file__).resolve().parents[1] / "build/release/bin/manifest_load"
    files //= 1 if data.sizes == FULL else QUICK_SHARE
    command = [str(program), str(system.work), str(files), str(FILES_A_FOLDER), names]
    return dict(json.loads(subprocess.check_output(command)))


def bytes_a_file(system: System, data: Data) -> Figures:
    for names in ("numbered", "random"):
        yield f"manifest-{names}", load(system, data, MANIFEST_SIZES["1m"], names)["bytes"]


def at_size(size: str, system: System, data: Data) -> Figures:
    figures = load(system, data, MANIFEST_SIZES[size], "numbered")
    for work in WORKS:
        yield f"manifest-{work}-{size}", figures[work]


def is_ours(system: str) -> bool:
    return system == PCACHE


WORKS = ("open", "build", "memory", "locate", "find")
MANIFEST_TRIALS = [
    Trial(bytes_a_file, ("manifest-numbered", "manifest-random"), is_ours, once=True),
    *(
        Trial(partial(at_size, size), tuple(f"manifest-{work}-{size}" for work in WORKS), is_ours)
        for size in MANIFEST_SIZES
    ),
]
