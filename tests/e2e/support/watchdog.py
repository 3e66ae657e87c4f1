"""Kills one daemon if its test hangs or dies: watchdog.py PIDFD PID SECONDS [DIRECTORY].

A call that a FUSE daemon has taken cannot be interrupted, even by SIGKILL, and may hold Python's
interpreter lock. So only another process can free the test, and only by ending the daemon.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys


def kill_family(pidfd: int, pid: int) -> None:
    """SIGKILL for a process and its children."""
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        # While it is stopped it makes no child and reaps none, so their numbers stay theirs.
        signal.pidfd_send_signal(pidfd, signal.SIGSTOP)
        while not select.select([pidfd], [], [], 0.001)[0] and not _is_stopped(pid):
            pass
        with open(f"/proc/{pid}/task/{pid}/children") as children:
            for child in children.read().split():
                os.kill(int(child), signal.SIGKILL)
        signal.pidfd_send_signal(pidfd, signal.SIGKILL)


def _is_stopped(pid: int) -> bool:
    with open(f"/proc/{pid}/stat") as stat:
        return stat.read().rpartition(") ")[2][0] in "TDZ"


def start_watchdog(pidfd: int, pid: int, seconds: float, *mounts: os.PathLike) -> subprocess.Popen:
    """It exits with 0 when the daemon has ended by other means."""
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, str(pidfd), str(pid), str(seconds), *mounts],
        stdin=subprocess.PIPE,
        pass_fds=[pidfd],
        start_new_session=True,
    )


def main() -> int:
    daemon, pid, seconds = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    # Standard input is a pipe from the test process, and ends when that does.
    ready, _, _ = select.select([daemon, sys.stdin], [], [], seconds)
    if daemon in ready:
        return 0
    kill_family(daemon, pid)
    for directory in sys.argv[4:]:
        subprocess.run(["fusermount3", "-uzq", directory], check=False)
    return 1


if __name__ == "__main__":
    sys.exit(main())
