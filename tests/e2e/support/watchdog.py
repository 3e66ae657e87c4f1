"""Kills one daemon if its test hangs or dies: watchdog.py PIDFD SECONDS [DIRECTORY].

A call that a FUSE daemon has taken cannot be interrupted, even by SIGKILL, and may hold Python's
interpreter lock. So only another process can free the test, and only by ending the daemon.
"""

import os
import select
import signal
import subprocess
import sys


def start_watchdog(pidfd: int, seconds: float, *mounts: os.PathLike) -> subprocess.Popen:
    """It exits with 0 when the daemon has ended by other means."""
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, str(pidfd), str(seconds), *mounts],
        stdin=subprocess.PIPE,
        pass_fds=[pidfd],
        start_new_session=True,
    )


def main() -> int:
    daemon, seconds = int(sys.argv[1]), float(sys.argv[2])
    # Standard input is a pipe from the test process, and ends when that does.
    ready, _, _ = select.select([daemon, sys.stdin], [], [], seconds)
    if daemon in ready:
        return 0
    signal.pidfd_send_signal(daemon, signal.SIGKILL)
    for directory in sys.argv[3:]:
        subprocess.run(["fusermount3", "-uzq", directory], check=False)
    return 1


if __name__ == "__main__":
    sys.exit(main())
