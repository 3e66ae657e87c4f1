"""What is measured, and the settings that each is given."""

import json
import re
import shutil
import subprocess
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.origin import BUCKET, Origin, rclone_flags
from tests.e2e.support.s3_server import ACCESS_KEY, SECRET_KEY
from tests.e2e.support.waiting import wait_until

BINARIES = Path(__file__).resolve().parents[1] / "build/release/bin"

EXT4 = "ext4"
PCACHE = "pcache"
NO_PASSTHROUGH = "pcache-no-passthrough"
SEAWEEDFS = "seaweedfs"
PEERS = ("rclone", "s3fs", SEAWEEDFS)
NEVER_COLD = (EXT4, SEAWEEDFS)

# Killing a daemon that has hung frees its readers, and the run goes on.
MOUNT_LIFETIME_SECONDS = 120


@dataclass(frozen=True)
class Mount:
    path: Path
    pid: int | None = None


def is_mounted(point: Path) -> bool:
    """Unlike a stat, this neither waits for the daemon nor warms it."""
    escaped = str(point).replace("\\", r"\134").replace(" ", r"\040")
    return f" {escaped} " in Path("/proc/self/mounts").read_text()


@contextmanager
def daemon(command: list[str], home: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `command`, and adds the end of its output to any error."""
    with (
        (home / "output").open("wb") as log,
        subprocess.Popen(
            command, cwd=home, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process,
    ):
        try:
            yield process
        except Exception as error:
            error.add_note((home / "output").read_text(errors="replace")[-1500:])
            raise
        finally:
            process.kill()  # Uploads that are still pending are not part of any figure.


class System(ABC):
    name: str

    def __init__(self, origin: Origin, work: Path) -> None:
        self.origin = origin
        self.work = work

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def start(self, prefix: str, home: Path, flags: list[str], cleanup: ExitStack) -> Mount:
        """Mounts the bucket's `prefix`, keeping all state in `home`."""

    def close(self) -> None:  # noqa: B027
        """Stops whatever outlives single mounts."""

    @contextmanager
    def mount(self, prefix: str, *flags: str) -> Iterator[Mount]:
        """A mount with nothing cached."""
        with ExitStack() as cleanup:
            home = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=self.work))
            cleanup.callback(shutil.rmtree, home)
            yield self.start(prefix, home, list(flags), cleanup)


def serve(
    command: list[str],
    home: Path,
    cleanup: ExitStack,
    lifetime_seconds: int = MOUNT_LIFETIME_SECONDS,
) -> Mount:
    """Runs a command that stays in the foreground and mounts home/mnt."""
    point = home / "mnt"
    point.mkdir()
    cleanup.callback(subprocess.run, ["fusermount3", "-uzq", str(point)])
    process = cleanup.enter_context(daemon(command, home))
    watchdog = threading.Timer(lifetime_seconds, process.kill)
    watchdog.start()
    cleanup.callback(watchdog.cancel)
    wait_until(lambda: is_mounted(point) or process.poll() is not None, "the mount", 60)
    if process.poll() is not None:
        raise RuntimeError(f"{command[0]} exited with status {process.returncode}")
    return Mount(point, process.pid)


def tool(name: str, binary: Path) -> Path:
    beside = binary.with_name(name)
    return beside if beside.exists() else BINARIES / name


def release(*command: str) -> str:
    """The version number that `command` prints."""
    match = re.search(
        r"\d+(\.\d+)+", subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    )
    return match[0] if match else "of unknown version"


class LocalDisk(System):
    """The local copy of the data, with no mount in the way."""

    name = EXT4

    def version(self) -> str:
        command = ["findmnt", "--noheadings", "--output=FSTYPE", f"--target={self.work}"]
        return f"a local disk of type {subprocess.check_output(command, text=True).split()[-1]}"

    def start(self, prefix: str, home: Path, flags: list[str], cleanup: ExitStack) -> Mount:
        copy = self.work / "data" / prefix
        return Mount(copy if copy.exists() else home)


class PCache(System):
    """At its defaults."""

    def __init__(self, origin: Origin, work: Path, binary: Path, passthrough: bool) -> None:
        super().__init__(origin, work)
        self.name = PCACHE if passthrough else NO_PASSTHROUGH
        self.binary = str(binary)
        self._flags = [] if passthrough else ["--no-passthrough"]

    def version(self) -> str:
        version = f"PCache {release(self.binary, '--version')}"
        if self.name == NO_PASSTHROUGH:
            return version
        with self.mount("") as mount:
            status = self.status(mount)["mount"]
        if status["passthrough"]:
            return version
        return f"{version} WITH NO PASSTHROUGH IN EITHER COLUMN ({status['passthrough_obstacle']})"

    def start(self, prefix: str, home: Path, flags: list[str], cleanup: ExitStack) -> Mount:
        command = [self.binary, "mount", f"s3://{BUCKET}/{prefix}", str(home / "mnt")]
        command += ["--endpoint", self.origin.endpoint, "--state", str(home / "state")]
        mount = serve([*command, "--foreground", *self._flags, *flags], home, cleanup)
        # What was started is the supervisor, and the memory that matters is its daemon's.
        daemon_pid = Path(f"/proc/{mount.pid}/task/{mount.pid}/children").read_text()
        return Mount(mount.path, int(daemon_pid))

    def run(self, *arguments: str | Path) -> str:
        return subprocess.check_output([self.binary, *arguments], text=True)

    def status(self, mount: Mount, *flags: str) -> dict[str, Any]:
        return dict(json.loads(self.run("status", mount.path, "--json", *flags)))


class Rclone(System):
    name = "rclone"
    SETTINGS = (
        "--vfs-cache-mode=full",
        "--vfs-read-chunk-streams=16",
        "--vfs-read-chunk-size=8M",
        "--vfs-fast-fingerprint",
        "--vfs-refresh",
        "--use-server-modtime",
        "--no-checksum",
        "--dir-cache-time=1h",
        "--attr-timeout=1h",
        "--max-read-ahead=1M",
        "--s3-no-check-bucket",
        "--s3-upload-concurrency=16",
    )

    def version(self) -> str:
        return f"rclone {release('rclone', 'version')}"

    def start(self, prefix: str, home: Path, flags: list[str], cleanup: ExitStack) -> Mount:
        command = ["rclone", "mount", f":s3:{BUCKET}/{prefix}", str(home / "mnt")]
        command += [f"--cache-dir={home / 'cache'}", *rclone_flags(self.origin.endpoint)]
        return serve([*command, *self.SETTINGS], home, cleanup)


class S3fs(System):
    name = "s3fs"
    SETTINGS = (
        "parallel_count=32",
        "multipart_size=16",
        "multireq_max=100",
        "max_stat_cache_size=1000000",
        "stat_cache_expire=3600",
        "enable_noobj_cache",
        "kernel_cache",
        "entry_timeout=3600",
        "attr_timeout=3600",
    )

    def version(self) -> str:
        return f"s3fs {release('s3fs', '--version')}"

    def start(self, prefix: str, home: Path, flags: list[str], cleanup: ExitStack) -> Mount:
        passwords = home / "passwords"
        passwords.touch(mode=0o600)
        passwords.write_text(f"{ACCESS_KEY}:{SECRET_KEY}\n")
        options = [f"url={self.origin.endpoint}", "use_path_request_style", *self.SETTINGS]
        options += [f"passwd_file={passwords}", f"use_cache={home / 'cache'}"]
        # It cannot mount a prefix that has no directory object.
        command = ["s3fs", BUCKET, str(home / "mnt"), "-f", "-o", ",".join(options)]
        whole = serve(command, home, cleanup)
        return Mount(whole.path / prefix, whole.pid)
