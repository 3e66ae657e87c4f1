"""Runs clang-tidy on a unity build, so that each folder pays for its headers once.

A folder that passed is remembered by the content of everything it includes, and is not checked
again until some of that changes. CLANG_TIDY names the program.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIDY = [os.environ["CLANG_TIDY"], "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]


@dataclass(frozen=True)
class Unit:
    """One entry of the compilation database."""

    file: Path
    command: list[str]

    def sources(self) -> list[Path]:
        if self.file.parent.name != "Unity":
            return [self.file]
        return [Path(name) for name in re.findall(r'#include "(.+)"', self.file.read_text())]

    def name(self) -> str:
        return os.path.relpath(os.path.commonpath(self.sources()), ROOT)

    def fingerprint(self) -> str:
        """The same in every checkout that has the same content."""
        flags = self.command[: self.command.index("-o")]
        rule = subprocess.run([*flags, "-M", "-MG", self.file], capture_output=True, text=True)
        inputs = [Path(name) for name in shlex.split(rule.stdout.replace("\\\n", " "))[1:]]
        digest = hashlib.sha256(" ".join(flags + TIDY).replace(str(ROOT), "").encode())
        digest.update(subprocess.check_output([TIDY[0], "--version"]))
        for path in [ROOT / ".clang-tidy", *self.sources(), *inputs[1:]]:
            digest.update(path.read_bytes() if path.exists() else b"missing")
        return digest.hexdigest()


def check(unit: Unit, build: Path, passed: Path) -> bool:
    mark = passed / unit.fingerprint()
    if mark.exists():
        print(f"{unit.name()}: unchanged", flush=True)
        return True
    start = time.monotonic()
    result = subprocess.run([*TIDY, "-p", build, unit.file], capture_output=True, text=True)
    if result.returncode != 0:
        print(f"{result.stdout}{result.stderr}{unit.name()}: FAILED", flush=True)
        return False
    mark.touch()
    print(f"{unit.name()}: passed in {time.monotonic() - start:.0f} s", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build directory")
    parser.add_argument("passed", type=Path, help="where passes are remembered")
    parser.add_argument("folders", type=Path, nargs="+")
    args = parser.parse_args()
    args.passed.mkdir(parents=True, exist_ok=True)

    def wanted(source: Path) -> bool:
        if source.is_relative_to(ROOT / "build"):
            return False
        return any(source.is_relative_to(folder.resolve()) for folder in args.folders)

    database = json.loads((args.build / "compile_commands.json").read_text())
    units = [Unit(Path(entry["file"]), shlex.split(entry["command"])) for entry in database]
    built = {source.resolve() for unit in units for source in unit.sources()}
    unbuilt = {path.resolve() for folder in args.folders for path in folder.rglob("*.cc")} - built
    unbuilt = set(filter(wanted, unbuilt))
    for path in sorted(unbuilt):
        print(f"{path}: no CMake target builds this file")

    units = [unit for unit in units if any(wanted(path.resolve()) for path in unit.sources())]
    # Largest first, so that the cores finish together.
    units.sort(key=lambda unit: -sum(path.stat().st_size for path in unit.sources()))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: check(unit, args.build, args.passed), units))
    return 0 if all(results) and not unbuilt else 1


if __name__ == "__main__":
    sys.exit(main())
