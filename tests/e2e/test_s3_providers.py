"""S3's relatives, each imitated by proxy rules in front of the real server."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable
from urllib.parse import quote, urlencode

import pytest

from support import MIB, Bucket, Proxy, Request, content, error_response, read_tree, write_tree

CONDITIONS = ("if-match", "if-none-match")


def set_query(request: Request, query: dict[str, str]) -> None:
    request.target = f"{request.target.partition('?')[0]}?{urlencode(query, quote_via=quote)}"


def is_conditional_change(request: Request) -> bool:
    return request.method not in ("GET", "HEAD") and any(c in request.headers for c in CONDITIONS)


def drop_conditions(request: Request) -> None:
    for name in CONDITIONS:
        request.headers.pop(name, None)


# Quirks.


def virtual_hosts_only(proxy: Proxy, code: str) -> None:
    """Must be the last rule: it turns the request into one that the server understands."""

    def action(request: Request, forward):
        bucket, found, _ = request.headers["host"].partition(".localhost")
        if not found:
            return error_response(403, code)
        request.headers["host"] = f"127.0.0.1:{proxy.port}"
        request.target = f"/{bucket}{request.target}"
        request.sign()
        return forward(request)

    proxy.on().do(action)


def no_modern_checksums(proxy: Proxy) -> None:
    def is_modern(request: Request) -> bool:
        return (
            any("checksum" in name or name == "x-amz-trailer" for name in request.headers)
            or "aws-chunked" in request.headers.get("content-encoding", "")
            or request.headers.get("x-amz-content-sha256", "").startswith("STREAMING-")
        )

    proxy.on(where=is_modern).fail(400, "InvalidArgument")


def opaque_etags(proxy: Proxy) -> None:
    """ETags that no client could compute, in upper case."""

    def action(request: Request, forward):
        for name in ("if-match", "x-amz-copy-source-if-match"):
            if name in request.headers:
                request.headers[name] = request.headers[name].replace("OPAQUE", "")
        if request.operation == "complete_upload":
            request.body = request.body.replace(b"OPAQUE", b"")
            request.headers["content-length"] = str(len(request.body))
            del request.headers["content-md5"]
        request.sign()
        is_document = request.operation != "get"
        response = forward(request)
        if "etag" in response.headers:
            response.headers["etag"] = '"OPAQUE' + response.headers["etag"].lstrip('"')
        if is_document:
            response.body = re.sub(rb'(<ETag>(?:"|&#34;|&quot;)?)', rb"\1OPAQUE", response.body)
        return response

    proxy.on().do(action)


# Services.


def aws(proxy: Proxy, _bucket: Bucket) -> None:
    def elsewhere(_request: Request):
        response = error_response(301, "PermanentRedirect")
        response.headers["x-amz-bucket-region"] = "eu-west-3"
        return response

    def pad(_request: Request, response) -> None:
        response.body = b" \n" * 200 + response.body

    proxy.on(where=lambda r: "/eu-west-3/" not in r.headers["authorization"]).respond(elsewhere)
    proxy.on("complete_upload", "copy", "copy_part").rewrite_response(pad)


def oss(proxy: Proxy, bucket: Bucket) -> None:
    def forbids_overwrite(request: Request) -> bool:
        forbidden = request.headers.get("x-oss-forbid-overwrite") == "true"
        return forbidden and bucket.get(request.key) is not None

    no_modern_checksums(proxy)
    proxy.on(where=is_conditional_change).fail(400, "NotImplemented")
    proxy.on(where=forbids_overwrite).fail(409, "FileAlreadyExists")
    opaque_etags(proxy)
    virtual_hosts_only(proxy, "SecondLevelDomainForbidden")


def obs(proxy: Proxy, _bucket: Bucket) -> None:
    def forget_marker(request: Request) -> None:
        set_query(request, {k: v for k, v in request.query.items() if k != "marker"})

    no_modern_checksums(proxy)
    proxy.on("list", query={"list-type": "2"}).fail(400, "InvalidArgument")
    proxy.on("list", query={"encoding-type": "url"}).rewrite_request(forget_marker)
    proxy.on(where=is_conditional_change).rewrite_request(drop_conditions)
    virtual_hosts_only(proxy, "VirtualHostDomainRequired")


def bos(proxy: Proxy, _bucket: Bucket) -> None:
    def as_version_one(request: Request) -> None:
        unknown = ("list-type", "continuation-token")
        set_query(request, {k: v for k, v in request.query.items() if k not in unknown})

    proxy.on("list").rewrite_request(as_version_one)
    proxy.on(where=is_conditional_change).fail(501, "NotImplemented")


def gcs(proxy: Proxy, _bucket: Bucket) -> None:
    def signs_accept_encoding(request: Request) -> bool:
        return "accept-encoding" in request.headers["authorization"]

    proxy.on(where=signs_accept_encoding).fail(403, "SignatureDoesNotMatch")
    proxy.on("copy_part", "delete_many").fail(400, "NotImplemented")
    proxy.on("complete_upload", where=is_conditional_change).fail(400, "InvalidArgument")
    proxy.on(where=is_conditional_change).rewrite_request(drop_conditions)


def r2(proxy: Proxy, _bucket: Bucket) -> None:
    sizes: dict[str, dict[int, int]] = defaultdict(dict)
    last_write: dict[str, float] = {}

    def note_size(request: Request, forward):
        copied = re.fullmatch(
            r"bytes=(\d+)-(\d+)", request.headers.get("x-amz-copy-source-range", "")
        )
        size = int(copied[2]) - int(copied[1]) + 1 if copied else len(request.body)
        sizes[request.query["uploadId"]][int(request.query["partNumber"])] = size
        return forward(request)

    def has_unequal_parts(request: Request) -> bool:
        *most, last = (size for _, size in sorted(sizes[request.query["uploadId"]].items()))
        return len(set(most)) > 1 or last > min(most, default=last)

    def limit_rate(request: Request, forward):
        # R2 allows one write a second; a tenth of that interval keeps the test short.
        if time.monotonic() < last_write.get(request.key, 0) + 0.1:
            return error_response(429, "TooManyRequests")
        last_write[request.key] = time.monotonic()
        return forward(request)

    proxy.on("upload_part", "copy_part").do(note_size)
    proxy.on("complete_upload", where=has_unequal_parts).fail(400, "InvalidPart")
    proxy.on("complete_upload", where=is_conditional_change).fail(501, "NotImplemented")
    proxy.on("put", "copy", "complete_upload").do(limit_rate)


def mount_imitation(mount, proxy: Proxy, bucket: Bucket, service: Callable, flags: list[str]):
    service(proxy, bucket)
    proxy.on("list").rewrite_request(lambda r: set_query(r, r.query | {"max-keys": "3"}))
    # libcurl itself resolves every name under "localhost" to loopback.
    return mount(*flags, endpoint=f"http://localhost:{proxy.port}")


IMITATIONS = [
    pytest.param(aws, [], "enforced", id="aws"),
    pytest.param(oss, ["--provider", "oss"], "emulated", id="oss"),
    pytest.param(oss, ["--addressing", "virtual"], "emulated", id="oss-unannounced"),
    pytest.param(obs, ["--provider", "obs"], "emulated", id="obs"),
    pytest.param(obs, ["--addressing", "virtual"], "emulated", id="obs-unannounced"),
    pytest.param(bos, ["--provider", "bos", "--addressing", "path"], "emulated", id="bos"),
    pytest.param(gcs, ["--provider", "gcs"], "emulated", id="gcs"),
    pytest.param(gcs, [], "emulated", id="gcs-unannounced"),
    pytest.param(r2, ["--provider", "r2"], "enforced", id="r2"),
]


@pytest.mark.parametrize(("service", "flags", "preconditions"), IMITATIONS)
def test_everyday_work_succeeds(mount, proxy, bucket, service, flags, preconditions):
    files = {f"d/a b+{i}%.txt": content(100, i) for i in range(7)}
    files |= {"d/sub dir/x": b"x", "large": content(17 * MIB), "contested": b"first"}
    bucket.put_many(files)
    fs = mount_imitation(mount, proxy, bucket, service, flags)
    assert read_tree(fs.path / "d") == {k[2:]: v for k, v in files.items() if k.startswith("d/")}

    changes = {"new": b"new", "d/a b+0%.txt": b"replaced", "new-large": content(9 * MIB, 1)}
    write_tree(fs.path, changes)
    with (fs / "large").open("ab") as log:
        log.write(b"line\n")
    (fs / "d/a b+1%.txt").rename(fs / "moved")
    (fs / "d/a b+2%.txt").unlink()
    fs.persist()

    files |= changes | {"large": files["large"] + b"line\n", "moved": files["d/a b+1%.txt"]}
    del files["d/a b+1%.txt"], files["d/a b+2%.txt"]
    assert bucket.keys() == sorted(files)
    for key, data in files.items():
        assert bucket.get(key) == data, key
    assert bucket.unfinished_uploads() == []
    assert fs.status()["origin"]["preconditions"] == preconditions

    # Whatever the service does with preconditions, an outside write is not overwritten.
    held = proxy.on("put", "head", key="contested").hold()
    (fs / "contested").write_bytes(b"ours")
    bucket.put("contested", b"theirs")
    held.release()
    assert "conflict" in fs.run("persist", fs.path, check=False).stderr
    assert bucket.get("contested") == b"theirs"
    assert list(bucket.files("contested.conflict-").values()) == [b"ours"]


def test_a_service_that_wants_virtual_hosts_says_so(mount, proxy, bucket):
    oss(proxy, bucket)
    with pytest.raises(AssertionError, match="--addressing virtual"):
        mount()


def test_a_name_that_is_not_utf8_survives_the_bucket(mount, bucket):
    fs = mount()
    (fs / os.fsdecode(b"caf\xe9")).write_bytes(b"latin-1")
    fs.remount(fresh_state=True)
    assert bucket.files() == {"caf\uefe9": b"latin-1"}
    assert os.listdir(os.fsencode(fs.path)) == [b"caf\xe9"]
