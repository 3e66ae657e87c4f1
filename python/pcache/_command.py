"""The `pcache` command that pip installs. It becomes the real one, which is inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    # Undo what Python did to the process as it started, since `pcache run` would pass that on: it
    # ignores these signals, and may have set LC_CTYPE.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    given = (
        entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    environment = {name: value for name, _, value in given if name}
    os.execve(Path(__file__).parent / "bin/pcache", sys.argv, environment)
