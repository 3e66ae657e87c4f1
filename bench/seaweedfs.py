"""SeaweedFS as a cache of the same bucket: a server, a remote mount in it, and `weed mount`."""

import subprocess
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from urllib.request import urlopen

from bench.origin import BUCKET, Origin
from bench.systems import SEAWEEDFS, Mount, System, daemon, release, serve
from tests.e2e.support.s3_server import ACCESS_KEY, REGION, SECRET_KEY, free_port
from tests.e2e.support.waiting import wait_until


def make_volumes(master: str) -> bool:
    """Blocks for a new master's first 15 s or so, in which caching a large file would fail."""
    try:
        with urlopen(f"http://{master.rpartition('.')[0]}/vol/grow?count=7", timeout=60):
            return True
    except OSError:
        return False


class SeaweedFs(System):
    """Release 4.18 deadlocks when its mount reads a file that its server has not cached.

    So one server caches each prefix beforehand, and SeaweedFS sits out the cold rows.
    """

    name = SEAWEEDFS
    SETTINGS = ("-cacheCapacityMB=4096", "-cacheMetaTtlSec=3600", "-chunkSizeLimitMB=8")

    def __init__(self, origin: Origin, work: Path) -> None:
        super().__init__(origin, work)
        self._cleanup = ExitStack()
        self._cached: set[str] = set()

    def version(self) -> str:
        return f"SeaweedFS {release('weed', 'version')}"

    def close(self) -> None:
        self._cleanup.close()

    def start(self, prefix: str, home: Path, flags: list[str], cleanup: ExitStack) -> Mount:
        addresses, directory = self._addresses, f"/{prefix}"
        # A folder for writing stays local, so its writes cost SeaweedFS no upload.
        if self.origin.has_published(prefix) and prefix not in self._cached:
            self._shell(
                addresses, f"remote.mount -dir={directory} -remote=origin/{BUCKET}/{prefix}"
            )
            self._shell(addresses, f"remote.cache -dir={directory} -concurrent=32")
            self._cached.add(prefix)
        command = ["weed", "mount", f"-filer={addresses['filer']}", f"-filer.path={directory}"]
        command += [f"-dir={home / 'mnt'}", f"-cacheDir={home}", f"-localSocket={home / 'socket'}"]
        return serve([*command, "-allowOthers=false", *self.SETTINGS], home, cleanup)

    @cached_property
    def _addresses(self) -> dict[str, str]:
        """Starts the server."""
        home = self.work / "seaweedfs"
        home.mkdir()
        command = ["weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={home}"]
        command += ["-filer", f"-filer.localSocket={home / 'socket'}", "-master.telemetry=false"]
        command += ["-master.peers=none", "-volume.max=100", "-master.volumeSizeLimitMB=4096"]
        addresses = {}
        for role in ("master", "volume", "filer"):
            port, grpc_port = free_port(), free_port()
            command += [f"-{role}.port={port}", f"-{role}.port.grpc={grpc_port}"]
            addresses[role] = f"127.0.0.1:{port}.{grpc_port}"
            leftover = Path(f"/tmp/seaweedfs-{role}-grpc-{grpc_port}.sock")
            self._cleanup.callback(leftover.unlink, missing_ok=True)
        self._cleanup.enter_context(daemon(command, home))
        wait_until((home / "socket").exists, "SeaweedFS", 90)
        wait_until(lambda: make_volumes(addresses["master"]), "SeaweedFS's volumes", 90)
        self._shell(
            addresses,
            f"remote.configure -name=origin -type=s3 -s3.endpoint={self.origin.endpoint} "
            f"-s3.access_key={ACCESS_KEY} -s3.secret_key={SECRET_KEY} -s3.region={REGION}",
        )
        return addresses

    @staticmethod
    def _shell(addresses: dict[str, str], line: str) -> None:
        command = ["weed", "shell", f"-master={addresses['master']}"]
        command.append(f"-filer={addresses['filer']}")
        done = subprocess.run(
            command, input=f"{line}\n", capture_output=True, text=True, timeout=90
        )
        if done.returncode != 0 or "error:" in done.stderr:
            raise RuntimeError(f"weed shell failed: {done.stderr[-1000:]}")
