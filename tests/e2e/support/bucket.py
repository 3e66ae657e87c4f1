"""A bucket as seen from outside PCache."""

import uuid
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from botocore.exceptions import ClientError

from .s3_server import S3Server

OWN_PREFIX = ".pcache/"

_PARALLEL_REQUESTS = 8


class Bucket:
    """A fresh bucket. Its methods go straight to the server, never through the proxy."""

    def __init__(self, server: S3Server) -> None:
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.endpoint = server.endpoint
        self.client = server.client
        self.client.create_bucket(Bucket=self.name)

    def put(self, key: str, data: bytes) -> None:
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def put_many(self, objects: Mapping[str, bytes]) -> None:
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            list(pool.map(self.put, objects.keys(), objects.values()))

    def get(self, key: str) -> bytes | None:
        """The object's bytes, or None if there is no such object."""
        try:
            return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()
        except self.client.exceptions.NoSuchKey:
            return None

    def head(self, key: str) -> dict:
        return self.client.head_object(Bucket=self.name, Key=key)

    def delete(self, key: str) -> None:
        self.client.delete_object(Bucket=self.name, Key=key)

    def all_keys(self, prefix: str = "") -> list[str]:
        """Every key in order, with directory markers and PCache's own objects."""
        return sorted(item["Key"] for item in self._list(prefix))

    def keys(self, prefix: str = "") -> list[str]:
        """The keys of users' files, in order."""
        return [
            key
            for key in self.all_keys(prefix)
            if not key.endswith("/") and f"/{OWN_PREFIX}" not in f"/{key}"
        ]

    def files(self, prefix: str = "") -> dict[str, bytes | None]:
        """The bytes of users' files, by key."""
        keys = self.keys(prefix)
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            return dict(zip(keys, pool.map(self.get, keys), strict=True))

    def md5s(self) -> dict[str, str]:
        """The MD5 of users' small files by key: quicker than `files` when there are thousands."""
        etags = {item["Key"]: item["ETag"].strip('"') for item in self._list("")}
        return {key: etags[key] for key in self.keys()}

    def unfinished_uploads(self) -> list[str]:
        """The keys of multipart uploads that were neither completed nor aborted."""
        reply = self.client.list_multipart_uploads(Bucket=self.name)
        return sorted(upload["Key"] for upload in reply.get("Uploads", []) if self._owns(upload))

    def _list(self, prefix: str) -> list[dict]:
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=prefix
        )
        return [item for page in pages for item in page.get("Contents", [])]

    def _owns(self, upload: dict) -> bool:
        # MinIO lists the uploads of all its buckets.
        try:
            self.client.list_parts(Bucket=self.name, Key=upload["Key"], UploadId=upload["UploadId"])
        except ClientError as error:
            if error.response["Error"]["Code"] == "NoSuchUpload":
                return False
            raise
        return True
