"""A real mount, served by the binary under test."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from .waiting import wait_until
from .watchdog import kill_family, start_watchdog

_LOG_TAIL_LINES = 120
_SERVER_GRACE_SECONDS = 0.5


def is_mounted(directory: Path) -> bool:
    """Asks the mount table, since a dead or hung mount cannot be asked itself."""
    escaped = os.fsencode(directory)
    for byte in b"\\ \t\n":
        escaped = escaped.replace(bytes([byte]), b"\\%03o" % byte)
    table = Path("/proc/self/mountinfo").read_bytes().splitlines()
    return any(line.split(b" ")[4] == escaped for line in table)


def detach(directory: Path) -> None:
    """Removes whatever is mounted at `directory`, busy or dead."""
    while is_mounted(directory):
        done = subprocess.run(["fusermount3", "-uz", directory], capture_output=True, check=False)
        assert done.returncode == 0 or not is_mounted(directory), done.stderr


def run_pcache(
    binary: Path,
    *args: object,
    env: Mapping[str, str],
    check: bool = True,
    timeout: float = 90,
    text: bool = True,
    launcher: Sequence[str] = (),
    **options: Any,
) -> subprocess.CompletedProcess:
    """Runs one command and captures its output. With `check`, it must exit with 0."""
    command = [*launcher, str(binary), *map(str, args)]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(
        command, env=env, capture_output=True, text=text, timeout=timeout, check=False, **options
    )
    if check and done.returncode != 0:
        raise AssertionError(
            f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
        )
    return done


class NeverServedError(AssertionError):
    """A mount in the foreground exited instead of serving."""

    def __init__(self, status: int, log: str) -> None:
        super().__init__(f"the mount exited with {status}:\n{log}")
        self.status = status


class _Process:
    """Signals go through a descriptor, so they can never reach a later owner of the number."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.fd = os.pidfd_open(pid)

    def send_signal(self, number: int) -> None:
        signal.pidfd_send_signal(self.fd, number)

    def exits_within(self, seconds: float) -> bool:
        poller = select.poll()
        poller.register(self.fd, select.POLLIN)
        return bool(poller.poll(seconds * 1000))

    def wait(self, seconds: float) -> None:
        assert self.exits_within(seconds), f"process {self.pid} still runs after {seconds} s"
        os.close(self.fd)


class Mount:
    """One `pcache mount`. `mount / "a/b"` is a path inside it.

    `source`, `path`, `state`, `flags` and `env` may be changed while it is stopped. A daemon that
    lives longer than `deadline` seconds is taken for hung, and killed. `launcher` goes before every
    command, to run it on another host.
    """

    def __init__(
        self,
        binary: Path,
        home: Path,
        source: str,
        flags: Sequence[object],
        env: Mapping[str, str],
        deadline: float,
        launcher: Sequence[str] = (),
    ) -> None:
        self.binary = binary
        self.launcher = launcher
        self.source = source
        self.flags = list(flags)
        self.env = dict(env)
        self.deadline = deadline
        self.path = home / "mnt"
        self.state = home / "state"
        self.hung = False
        self.crashed = False
        self._home = home
        self._old_states: list[Path] = []
        self._daemon: _Process | None = None
        self._supervisor: _Process | None = None
        self._watchdog: subprocess.Popen | None = None
        self._foreground: subprocess.Popen | None = None
        self.path.mkdir(parents=True)

    def __truediv__(self, name: str | Path) -> Path:
        return self.path / name

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    # Starting and stopping.

    def start(self, *flags: object, fresh_state: bool = False, foreground: bool = False) -> Self:
        """Mounts, with `flags` added this time. A fresh state makes it a new PCache."""
        assert self.pid is None, "already running"
        if fresh_state:
            self._old_states.append(self.state)
            self.state = self._home / f"state-{len(self._old_states)}"
        args = self.command(*flags)
        if foreground:
            detach(self.path)
            self._start_in_foreground(args)
        else:
            run_pcache(self.binary, *args, env=self.env, launcher=self.launcher)
            self._watch(self.status())
        return self

    def start_kept(self) -> None:
        """Starts in the foreground, on the mount that a CSI driver has kept."""
        self._start_in_foreground(self.command())

    def command(self, *flags: object) -> list[object]:
        return ["mount", self.source, self.path, "--state", self.state, *self.flags, *flags]

    def upgrade(self, binary: Path, *flags: object) -> None:
        """Mounts again with another binary, which takes over."""
        run_pcache(binary, *self.command(*flags), env=self.env, launcher=self.launcher)
        self.follow_upgrade()

    def follow_upgrade(self) -> None:
        self.wait_for_exit()
        self._watch(self.status())

    def crash(self) -> None:
        """SIGKILL for the daemon alone. Returns once the supervisor has another one serving."""
        self.send_signal(signal.SIGKILL)
        self.follow_restart()

    def follow_restart(self) -> None:
        """Watches the daemon that takes the place of this one."""
        old = self.pid

        def successor() -> int | None:
            status = self._status_if_well()
            pid = status["mount"]["pid"] if status else old
            return None if pid == old else pid

        new = _Process(wait_until(successor, "another daemon"))
        self._daemon.wait(30)
        self._daemon = new

    def umount(self, *flags: object, check: bool = True) -> subprocess.CompletedProcess:
        """Runs `pcache umount` and, if that took the mount away, waits for the daemon's end."""
        done = self.run("umount", self.path, *flags, check=check)
        if not is_mounted(self.path):
            self.wait_for_exit()
        return done

    def remount(self, *flags: object, fresh_state: bool = False) -> Self:
        """Unmounts cleanly if running, and starts again."""
        if self.pid is not None:
            self.umount()
        return self.start(*flags, fresh_state=fresh_state)

    def send_signal(self, number: int) -> None:
        """To the daemon."""
        self._daemon.send_signal(number)

    def signal_supervisor(self, number: int) -> None:
        self._supervisor.send_signal(number)

    def kill(self) -> None:
        """SIGKILL for the supervisor too. The dead mount stays, as it would for a user."""
        kill_family(self._supervisor.fd, self._supervisor.pid)
        with contextlib.suppress(ProcessLookupError):
            self.send_signal(signal.SIGKILL)
        self.wait_for_exit()

    def freeze_and_kill(self) -> None:
        """SIGKILL as of now, but the requests already sent get time to finish at the server.

        If its client hangs up during an overwrite, MinIO can leave files on its disk that it
        lists as a directory once the object is deleted.
        """
        self.send_signal(signal.SIGSTOP)
        time.sleep(_SERVER_GRACE_SECONDS)
        self.kill()

    def terminate(self, timeout: float = 60) -> int | None:
        """SIGTERM, then `wait_for_exit`."""
        self.send_signal(signal.SIGTERM)
        return self.wait_for_exit(timeout)

    def wait_for_exit(self, timeout: float = 60) -> int | None:
        """Returns the exit status if it ran in the foreground."""
        self._daemon.wait(timeout)
        self._supervisor.wait(timeout)
        self.hung |= self._watchdog.wait() != 0
        self._watchdog.stdin.close()
        status = self._foreground.wait() if self._foreground else None
        self._daemon = self._supervisor = self._watchdog = self._foreground = None
        return status

    @property
    def pid(self) -> int | None:
        return self._daemon and self._daemon.pid

    @property
    def running(self) -> bool:
        return self._daemon is not None and not self._daemon.exits_within(0)

    @property
    def mounted(self) -> bool:
        return is_mounted(self.path)

    def close(self) -> None:
        """Leaves no daemon and no mount, whatever state they are in."""
        if self.pid is None and self.mounted:
            # The test may have mounted by a command of its own.
            with contextlib.suppress(AssertionError, OSError, subprocess.TimeoutExpired):
                self._watch(self.json("status", self.path, timeout=5))
        if self.pid is not None:
            # The supervisor would hide a crash from the test.
            self.crashed = (
                not self.running and self.mounted and not self._supervisor.exits_within(1)
            )
            self.kill()
        detach(self.path)

    # Commands.

    def run(self, *args: object, **options: Any) -> subprocess.CompletedProcess:
        """Runs `pcache ARGS` against this mount. Options are those of `run_pcache`."""
        env = self.env | {"PCACHE_CLUSTER": str(self.path)}
        return run_pcache(self.binary, *args, env=env, launcher=self.launcher, **options)

    def json(self, *args: object, **options: Any) -> Any:
        return json.loads(self.run(*args, "--json", **options).stdout)

    def status(self, *flags: object) -> dict[str, Any]:
        return self.json("status", self.path, *flags)

    def persist(self, *flags: object, path: str = "") -> None:
        """Returns once the origin has everything at or under `path`."""
        self.run("persist", self.path / path, *flags)

    def incidents(self, kind: str) -> list[dict[str, str]]:
        return [incident for incident in self.status()["incidents"] if incident["kind"] == kind]

    # Looking at the daemon.

    def memory_bytes(self, field: str = "VmRSS") -> int:
        """A figure from /proc/PID/status; VmHWM is the peak."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024

    def log(self) -> str:
        """What the daemon has logged, in every state it has had."""
        paths = [state / "pcache.log" for state in [*self._old_states, self.state]]
        paths.append(self._home / "foreground.log")
        return "".join(path.read_text(errors="replace") for path in paths if path.is_file())

    def log_tail(self) -> str:
        return "\n".join(self.log().splitlines()[-_LOG_TAIL_LINES:])

    def _start_in_foreground(self, args: Sequence[object]) -> None:
        with (self._home / "foreground.log").open("ab") as log:
            process = subprocess.Popen(
                [*self.launcher, str(self.binary), *map(str, args), "--foreground"],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def answer() -> dict[str, Any] | None:
            if process.poll() is not None:
                raise NeverServedError(process.returncode, self.log_tail())
            return self._status_if_well() if self.mounted else None

        supervisor = _Process(process.pid)
        try:
            # Asking again could fail, as the cluster may be out of reach by then.
            self._watch(wait_until(answer, "the daemon to answer", timeout=60))
        except BaseException:
            kill_family(supervisor.fd, supervisor.pid)
            process.wait()
            raise
        finally:
            os.close(supervisor.fd)
        self._foreground = process

    def _status_if_well(self) -> dict[str, Any] | None:
        done = self.run("status", self.path, "--json", check=False)
        status = json.loads(done.stdout) if done.returncode == 0 else {}
        # A cluster's status leaves out a daemon that is slow to answer.
        return status if "mount" in status else None

    def _watch(self, status: Mapping[str, Any]) -> None:
        self._daemon = _Process(status["mount"]["pid"])
        self._supervisor = supervisor = _Process(status["mount"]["supervisor_pid"])
        self._watchdog = start_watchdog(supervisor.fd, supervisor.pid, self.deadline, self.path)
