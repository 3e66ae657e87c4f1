"""A server process that a test can stop, kill, pause and start again."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from .netns import Host
from .waiting import wait_until
from .watchdog import start_watchdog

_LOG_TAIL_LINES = 80
_LONGEST_LIFE_SECONDS = 24 * 3600


class Service:
    """Runs on `host`, and keeps its files and the log of all its runs in `home`."""

    def __init__(self, name: str, host: Host, home: Path, env: Mapping[str, str]) -> None:
        self.name = name
        self.host = host
        self.home = home
        self.env = dict(env)
        self._earlier_log_bytes = 0
        self._process: subprocess.Popen | None = None
        self._watchdog: subprocess.Popen | None = None
        home.mkdir(parents=True, exist_ok=True)

    def __repr__(self) -> str:
        return self.name

    def command(self) -> Sequence[object]:
        raise NotImplementedError

    def ready(self) -> bool:
        raise NotImplementedError

    def launch(self) -> None:
        """Starts the process, and does not wait for it to serve."""
        assert self._process is None, f"{self} already runs"
        with (self.home / "output.log").open("ab") as log:
            self._earlier_log_bytes = log.tell()
            self._process = subprocess.Popen(
                [*self.host.launcher, *map(str, self.command())],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        pidfd = os.pidfd_open(self._process.pid)
        self._watchdog = start_watchdog(pidfd, self._process.pid, _LONGEST_LIFE_SECONDS)
        os.close(pidfd)

    def wait_until_ready(self, timeout: float = 60) -> None:
        wait_until(lambda: not self.running or self.ready(), f"{self} to serve", timeout)
        assert self.running, f"{self} exited:\n{self.log_tail()}"

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def stop(self, timeout: float = 60) -> int:
        """SIGTERM. Returns the exit status."""
        self._process.terminate()
        return self.wait_for_exit(timeout)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self.wait_for_exit()

    def pause(self) -> None:
        self.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.send_signal(signal.SIGCONT)

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def wait_for_exit(self, timeout: float = 60) -> int:
        status = self._process.wait(timeout)
        self._watchdog.wait()
        self._watchdog.stdin.close()
        self._process = self._watchdog = None
        return status

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def crashed(self) -> bool:
        """Whether it has ended, though the test neither ended it nor waited for that."""
        return self._process is not None and not self.running

    def log(self, this_run: bool = False) -> str:
        path = self.home / "output.log"
        text = path.read_bytes() if path.is_file() else b""
        return text[self._earlier_log_bytes if this_run else 0 :].decode(errors="replace")

    def log_tail(self) -> str:
        return "\n".join(self.log().splitlines()[-_LOG_TAIL_LINES:])
