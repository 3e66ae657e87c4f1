"""The trials of datasets with millions of files: a manifest alone, and then a whole import."""

import json
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter

from bench.data import FULL, MIB, Data
from bench.dataset_trials import run_reader
from bench.rows import MANIFEST_FILES, MEMORY_BYTES
from bench.systems import PCACHE, PCache, System, serve, tool
from bench.trials import MB, Figures, Trial, resident_bytes

FILES_A_FOLDER = 1300  # As in ImageNet.
FILES_AN_ARCHIVE = 100_000
QUICK_SHARE = 100
CHECKSUM = slice(148, 156)


def count_for(size: str, data: Data) -> int:
    return MANIFEST_FILES[size] // (1 if data.sizes == FULL else QUICK_SHARE)


def load(system: System, files: int, names: str) -> dict[str, float]:
    assert isinstance(system, PCache)
    program = tool("manifest_load", Path(system.binary))
    command = [str(program), str(system.work), str(files), str(FILES_A_FOLDER), names]
    return dict(json.loads(subprocess.check_output(command)))


def bytes_a_file(system: System, data: Data) -> Figures:
    for names in ("numbered", "random"):
        yield f"manifest-{names}", load(system, count_for("1m", data), names)["bytes"]


def manifest_alone(size: str, system: System, data: Data) -> Figures:
    figures = load(system, count_for(size, data), "numbered")
    for work in ("open", "find"):
        yield f"manifest-{work}-{size}", figures[work]


def members(numbers: range) -> Iterator[bytes]:
    """Files of one byte. Each header gets only its name, since tarfile would take minutes."""
    blank = tarfile.TarInfo("")
    blank.size = 1
    header = bytearray(blank.tobuf(tarfile.USTAR_FORMAT))
    header[CHECKSUM] = b" " * 8
    nameless_sum, content = sum(header), b"x".ljust(tarfile.BLOCKSIZE, b"\0")
    for number in numbers:
        folder = number // FILES_A_FOLDER
        name = b"n%08d/n%08d_train_%09d.JPEG" % (folder, folder, number)
        header[: len(name)] = name
        header[CHECKSUM] = b"%06o\0 " % (nameless_sum + sum(name))
        yield bytes(header) + content


def whole_import(size: str, system: System, data: Data) -> Figures:
    assert isinstance(system, PCache)
    files = count_for(size, data)
    with ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=system.work)))
        (home / "origin").mkdir()
        for first in range(0, files, FILES_AN_ARCHIVE):
            with (home / f"origin/{first:08}.tar").open("wb") as archive:
                archive.writelines(members(range(first, min(first + FILES_AN_ARCHIVE, files))))
                archive.write(bytes(2 * tarfile.BLOCKSIZE))
        command = [system.binary, "mount", str(home / "origin"), str(home / "mnt"), "--foreground"]
        command += [f"--state={home / 'state'}", f"--memory={MEMORY_BYTES // MIB}M"]
        mount = serve(command, home, cleanup, lifetime_seconds=600)
        start = perf_counter()
        system.run("dataset", "import", "many", mount.path)
        yield f"import-{size}", perf_counter() - start
        yield f"import-memory-{size}", resident_bytes(mount, "VmHWM") / MB
        run_reader("open", mount.path, "many", files)  # Which brings the manifest into the cache.
        yield f"dataset-open-{size}", run_reader("open", mount.path, "many", files)["ms"]


def is_ours(system: str) -> bool:
    return system == PCACHE


def trials_at(size: str) -> Iterator[Trial]:
    alone = (f"manifest-open-{size}", f"manifest-find-{size}")
    yield Trial(partial(manifest_alone, size), alone, is_ours)
    whole = (f"import-{size}", f"import-memory-{size}", f"dataset-open-{size}")
    yield Trial(partial(whole_import, size), whole, is_ours, once=True)


MANIFEST_TRIALS = [
    Trial(bytes_a_file, ("manifest-numbered", "manifest-random"), is_ours, once=True),
    *(trial for size in MANIFEST_FILES for trial in trials_at(size)),
]
