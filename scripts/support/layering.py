"""Checks that each folder of src/ includes only folders in lower layers."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Lowest first. Folders in one layer do not include each other.
LAYERS = [
    {"base"},
    {"store", "origin", "http", "rpc", "placement", "dataset", "proto"},
    {"cluster", "tar"},
    {"client", "master", "worker"},
    {"checkpoint", "sync"},
    {"jobs", "connect"},
    {"fuse", "gateway", "csi", "dashboard", "capi", "preload"},
    {"cli"},
]
LEVEL = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
ALSO_ALLOWED = {("rpc", "proto")}
INCLUDE = re.compile(r'\s*#\s*include\s*(?:"(?P<ours>[^"]+)"|<(?P<system>[^>]+)>)')


def violations(source_root: Path) -> Iterator[str]:
    for path in sorted([*source_root.rglob("*.h"), *source_root.rglob("*.cc")]):
        name = path.relative_to(source_root.parent)
        folder = name.parts[1]
        if folder not in LEVEL:
            yield f"{name}: {folder} has no layer; give it one in {Path(__file__).name}"
            continue
        for number, line in enumerate(path.read_text().splitlines(), start=1):
            if not (match := INCLUDE.match(line)):
                continue
            included = match["ours"] or match["system"]
            target = included.partition("/")[0]
            if target not in LEVEL or ".." in included:
                if match["ours"]:
                    yield f"{name}:{number}: spell {included} from src/, as FOLDER/FILE"
            elif target != folder and (folder, target) not in ALSO_ALLOWED:
                if LEVEL[target] >= LEVEL[folder]:
                    yield f"{name}:{number}: {target} is not in a layer below {folder}"


def main() -> int:
    found = list(violations(Path(__file__).resolve().parents[2] / "src"))
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
