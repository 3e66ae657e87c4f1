"""The bucket: MinIO behind slow_link."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.data import Part
from tests.e2e.support.s3_server import ACCESS_KEY, REGION, SECRET_KEY, S3Server

BUCKET = "bench"
DELAY_MS = 20
CONNECTION_BYTES_PER_SECOND = 80_000_000


def use_own_credentials_only() -> None:
    """Keeps the user's settings from steering any program that the benchmark starts."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS", "PCACHE_", "MINIO_", "RCLONE_", "WEED_")):
            del os.environ[name]
        elif name.upper().endswith("_PROXY"):
            del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID=ACCESS_KEY,
        AWS_SECRET_ACCESS_KEY=SECRET_KEY,
        AWS_REGION=REGION,
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        RCLONE_CONFIG=os.devnull,
        # A real bucket does not compete for the node's disk, so let MinIO read from memory.
        MINIO_API_ODIRECT="off",
    )


def rclone_flags(endpoint: str) -> list[str]:
    return ["--s3-provider=Minio", "--s3-env-auth", f"--s3-endpoint={endpoint}"]


class Origin:
    """`endpoint` is the slow way in, which every system under test takes."""

    def __init__(self, server: S3Server, link: subprocess.Popen[str]) -> None:
        self._server = server
        self._link = link
        self._published: set[str] = set()
        self.endpoint = f"http://127.0.0.1:{int(self._hear())}"
        server.client.create_bucket(Bucket=BUCKET)

    def publish(self, part: Part, root: Path) -> None:
        """Writes `part` under `root` and uploads it, the first time that it is asked for."""
        if part.prefix in self._published:
            return
        part.write(root)
        copy = ["rclone", "copy", str(root / part.prefix), f":s3:{BUCKET}/{part.prefix}"]
        fast = ["--transfers=8", "--no-check-dest", "--s3-no-head", "--s3-no-check-bucket"]
        fast += ["--ignore-checksum", "--s3-disable-checksum", "--s3-chunk-size=64M"]
        subprocess.run([*copy, *fast, *rclone_flags(self._server.endpoint)], check=True)
        self._published.add(part.prefix)

    def recall(self, prefix: str) -> None:
        """Lists it, so that the first system to do so does not pay for MinIO's cold caches."""
        pages = self._server.client.get_paginator("list_objects_v2")
        for _ in pages.paginate(Bucket=BUCKET, Prefix=f"{prefix}/"):
            pass

    def has_published(self, prefix: str) -> bool:
        return prefix in self._published

    def has_objects(self, prefix: str) -> bool:
        return "Contents" in self._server.client.list_objects_v2(Bucket=BUCKET, Prefix=prefix)

    def make_folder(self, prefix: str) -> None:
        self._server.client.put_object(Bucket=BUCKET, Key=f"{prefix}/")

    def bytes_served(self) -> int:
        print(file=self._link.stdin, flush=True)
        return int(self._hear().split()[1])

    def _hear(self) -> str:
        assert self._link.stdout
        return str(self._link.stdout.readline())


@contextmanager
def start_origin(directory: Path, slow_link: Path) -> Iterator[Origin]:
    directory.mkdir()
    with ExitStack() as cleanup:
        server = S3Server(directory)
        cleanup.callback(server.stop)
        command = [
            str(slow_link),
            str(server.port),
            str(DELAY_MS),
            str(CONNECTION_BYTES_PER_SECOND),
        ]
        link = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        cleanup.enter_context(link)
        cleanup.callback(link.kill)
        yield Origin(server, link)
