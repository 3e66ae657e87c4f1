"""`pcache csi`, and a client that knows the specification's field numbers by itself."""

import contextlib
import itertools
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import grpc

from .cluster import Cluster
from .mount import Mount
from .service import Service
from .waiting import wait_until
from .wire import decode, encode

SINGLE_NODE_WRITER, MULTI_NODE_READER_ONLY, MULTI_NODE_MULTI_WRITER = 1, 3, 5
INLINE = {"csi.storage.k8s.io/ephemeral": "true", "csi.storage.k8s.io/pod.name": "pod"}


def _map(field: int, entries: Mapping[str, str]) -> bytes:
    return b"".join(encode({field: {1: k.encode(), 2: v.encode()}}) for k, v in entries.items())


def capability(mode: int = MULTI_NODE_MULTI_WRITER, flag: str = "", block: bool = False) -> dict:
    return {1 if block else 2: {2: flag.encode()} if flag else {}, 3: {1: mode}}


class Client:
    """Plays the kubelet and the provisioner. A refusal raises grpc.RpcError."""

    def __init__(self, socket: Path) -> None:
        self.socket = socket

    def call(self, method: str, request: bytes = b"", timeout: float = 60) -> bytes:
        with grpc.insecure_channel(
            f"unix:{self.socket}", [("grpc.enable_http_proxy", 0)]
        ) as channel:
            return channel.unary_unary(f"/csi.v1.{method}")(request, timeout=timeout)

    def create(self, name: str, size: int, parameters: Mapping[str, str]) -> str:
        request = encode({1: name.encode(), 2: {1: size}, 3: capability()}) + _map(4, parameters)
        volume = decode(self.call("Controller/CreateVolume", request), 1)
        assert volume.get(1, 0) >= size
        return volume[2].decode()

    def expand(self, volume: str, size: int) -> int:
        request = encode({1: volume.encode(), 2: {1: size}})
        return decode(self.call("Controller/ControllerExpandVolume", request))[1]

    def delete(self, volume: str) -> None:
        self.call("Controller/DeleteVolume", encode({1: volume.encode()}))

    def publish(
        self,
        volume: str,
        target: Path,
        attributes: Mapping[str, str] | None = None,
        *,
        read_only: bool = False,
        key: str = "",
        use: dict | None = None,
    ) -> None:
        fields = {1: volume.encode(), 4: bytes(target), 5: use or capability(), 6: int(read_only)}
        request = encode(fields) + _map(7, {"key": key} if key else {}) + _map(8, attributes or {})
        self.call("Node/NodePublishVolume", request)

    def unpublish(self, volume: str, target: Path, timeout: float = 60) -> None:
        request = encode({1: volume.encode(), 2: bytes(target)})
        self.call("Node/NodeUnpublishVolume", request, timeout)


class Driver(Service):
    """Both roles, with a mount for volumes on the first worker's node. It needs root."""

    def __init__(self, cluster: Cluster) -> None:
        worker = cluster.workers[0]
        super().__init__("csi", worker.host, cluster.home / "csi", cluster.client_env())
        self.cluster = cluster
        self.mount: Mount = cluster.mount(worker, "/", "--for-volumes", start=False)
        self.client = Client(self.home / "csi.sock")
        self._numbers = itertools.count()
        cluster.adopt(self)
        self.mount.start(foreground=True)
        self.start()

    def command(self) -> Sequence[object]:
        words = ["--endpoint", f"unix://{self.client.socket}", "--mount", self.mount.path]
        return [self.cluster.binary, "csi", *words, "--state", self.home / "state"]

    def ready(self) -> bool:
        return "keeping the node's mount" in self.log(this_run=True)

    def new_target(self) -> Path:
        pod = self.home / f"pods/{next(self._numbers)}"
        pod.mkdir(parents=True)
        return pod / "mount"

    def publish(self, volume: str, attributes: Mapping[str, str] | None = None, **options) -> Path:
        target = self.new_target()
        self.client.publish(volume, target, attributes, **options)
        return target

    def close(self) -> None:
        self.kill()
        for target in self.home.glob("pods/*"):
            subprocess.run(
                ["umount", "--lazy", "--no-canonicalize", "--quiet", target / "mount"], check=False
            )


@contextlib.contextmanager
def refused(code: str, text: str = ""):
    try:
        yield
    except grpc.RpcError as error:
        assert (error.code().name, text in error.details()) == (code, True), error.details()
    else:
        raise AssertionError(f"it succeeded, and should have failed with {code}")


def wait_for_socket(client: Client) -> None:
    def answers() -> bool:
        with contextlib.suppress(grpc.RpcError):
            return client.call("Identity/Probe") == b""
        return False

    wait_until(answers, "the driver to answer")
