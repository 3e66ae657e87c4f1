"""Taking and testing locks from other processes."""

import contextlib
import fcntl
import subprocess
import sys

import pytest

HOLD = """
import fcntl, sys
file = open(sys.argv[1], "r+b")
getattr(fcntl, sys.argv[2])(file, *map(int, sys.argv[3:]))
print("held", flush=True)
sys.stdin.read()
"""

INCREMENT = """
import fcntl, os, sys
for _ in range(25):
    with open(sys.argv[1], "r+") as file:
        getattr(fcntl, sys.argv[2])(file, fcntl.LOCK_EX)
        value = int(file.read())
        file.seek(0)
        file.write(str(value + 1))
"""

TRY_EXCLUSIVE = fcntl.LOCK_EX | fcntl.LOCK_NB

either_kind = pytest.mark.parametrize("kind", ["flock", "lockf"])


@contextlib.contextmanager
def held_by_another(path, kind, *arguments):
    command = [sys.executable, "-I", "-S", "-c", HOLD, path, kind, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"held\n"
            yield holder
        finally:
            holder.kill()


def is_free(path, kind):
    command = [sys.executable, "-I", "-S", "-c", HOLD, path, kind, str(TRY_EXCLUSIVE)]
    done = subprocess.run(command, input=b"", capture_output=True, check=False)
    assert done.returncode == 0 or b"BlockingIOError" in done.stderr, done.stderr
    return done.returncode == 0
