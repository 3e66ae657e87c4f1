"""The ways in which S3 itself fails, and what a user sees meanwhile."""

import contextlib
import os
import random
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import (
    MIB,
    Request,
    Response,
    content,
    error_response,
    in_background,
    read_tree,
    stays,
    wait_until,
)

LARGE = content(17 * MIB)


def without(*headers: str):
    def edit(request: Request) -> None:
        for name in headers:
            request.headers.pop(name, None)

    return edit


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param(error_response(200, "InternalError"), id="error-in-200"),
        pytest.param(Response(200, {}, b"  <CompleteMultipartUploadRes"), id="cut-short"),
        pytest.param(error_response(409, "ConditionalRequestConflict"), id="race"),
    ],
)
def test_a_failed_completion_is_tried_again(mount, proxy, bucket, reply):
    failed = proxy.on("complete_upload", times=1).respond(lambda _: reply)
    fs = mount()
    (fs / "model").write_bytes(LARGE)
    fs.persist()
    assert failed.hits == 1
    assert len(proxy.requests("create_upload")) == (2 if reply.status == 409 else 1)
    assert bucket.get("model") == LARGE
    assert bucket.unfinished_uploads() == []


def test_a_completion_whose_reply_is_lost_is_not_repeated(mount, proxy, bucket):
    lost = proxy.on("complete_upload", times=1).drop_reply()
    fs = mount()
    (fs / "model").write_bytes(LARGE)
    fs.persist()
    assert lost.hits == 1
    assert len(proxy.requests("create_upload")) == 1
    assert bucket.keys() == ["model"]
    assert bucket.get("model") == LARGE


def test_a_copy_that_fails_inside_a_200_is_tried_again(mount, proxy, bucket):
    bucket.put("old", LARGE)
    failed = proxy.on("copy", key="new", times=1).fail(200, "InternalError")
    fs = mount()
    (fs / "old").rename(fs / "new")
    fs.persist()
    assert failed.hits == 1
    assert bucket.keys() == ["new"]
    assert bucket.get("new") == LARGE
    assert proxy.bytes_uploaded("new") == 0


def test_an_upload_damaged_on_the_way_is_sent_again(mount, proxy, bucket, s3_server):
    if s3_server.kind != "minio":
        pytest.skip("NOT TESTED: only MinIO checks Content-MD5")
    damaged = proxy.on("put", key="f", times=1).rewrite_request(
        lambda request: setattr(request, "body", b"bytez")
    )
    fs = mount()
    (fs / "f").write_bytes(b"bytes")
    fs.persist()
    assert damaged.hits == 1
    assert bucket.get("f") == b"bytes"


def test_an_upload_left_by_a_crash_is_aborted_and_anothers_is_not(mount, proxy, bucket):
    theirs = bucket.client.create_multipart_upload(Bucket=bucket.name, Key="model")["UploadId"]
    held = proxy.on("upload_part").hold()
    fs = mount()
    (fs / "model").write_bytes(LARGE)
    held.wait()
    fs.kill()
    held.release()

    fs.start().persist()
    assert bucket.get("model") == LARGE
    uploads = bucket.client.list_multipart_uploads(Bucket=bucket.name, Prefix="model")["Uploads"]
    assert len(uploads) == 1
    bucket.client.list_parts(Bucket=bucket.name, Key="model", UploadId=theirs)
    # MinIO would go on listing it, in every bucket.
    bucket.client.abort_multipart_upload(Bucket=bucket.name, Key="model", UploadId=theirs)
    assert bucket.all_keys(".pcache/uploads/") == []


def test_a_policy_that_forbids_pcaches_own_objects_still_takes_files(mount, proxy, bucket):
    denied = proxy.on("put", "delete", key=".pcache/*").fail(403, "AccessDenied")
    fs = mount()
    (fs / "model").write_bytes(LARGE)
    wait_until(lambda: bucket.get("model") == LARGE, "the upload")
    assert denied.hits > 0
    assert fs.status()["origin"]["preconditions"] == "emulated"


def test_a_missing_key_that_answers_403_is_still_missing(mount, proxy, bucket):
    def hide(_request: Request, response: Response):
        return error_response(403, "AccessDenied") if response.status == 404 else None

    proxy.on("head", "get").rewrite_response(hide)
    fs = mount()
    (fs / "model").write_bytes(LARGE)
    fs.persist()
    assert any(request.status == 403 for request in proxy.requests("head", key="model"))
    assert bucket.get("model") == LARGE


def test_a_server_that_ignores_range_still_gives_the_right_bytes(mount, proxy, bucket):
    data = content(5 * MIB)
    bucket.put("f", data)
    proxy.on("get").rewrite_request(without("range"))
    with (mount() / "f").open("rb") as file:
        file.seek(4 * MIB + 7)
        assert file.read(1000) == data[4 * MIB + 7 :][:1000]


def test_a_server_that_ignores_if_match_never_mixes_versions(mount, proxy, bucket):
    old, new = content(MIB, "old"), content(MIB, "new")
    bucket.put("f", old)

    def replace_object(_request: Request, _response: Response) -> None:
        bucket.put("f", new)

    proxy.on("get", key="f").rewrite_request(without("if-match"))
    cut = proxy.on("get", key="f", times=1).truncate(1000)
    proxy.on("get", key="f", times=1).rewrite_response(replace_object)
    fs = mount()
    with contextlib.suppress(OSError):
        assert (fs / "f").read_bytes() == new
    assert cut.hits == 1
    fs.run("refresh", fs.path)
    assert (fs / "f").read_bytes() == new


def test_a_download_resumes_where_it_broke(mount, proxy, bucket):
    data = content(100_000)
    bucket.put("f", data)
    cut = proxy.on("get", key="f").truncate(30_000)
    assert (mount() / "f").read_bytes() == data
    assert cut.hits >= 4
    assert proxy.bytes_downloaded("f") == len(data)


def test_a_third_of_requests_being_throttled_only_costs_time(mount, proxy, bucket):
    files = {f"d{i % 4}/f{i}": content(1000, i) for i in range(40)}
    bucket.put_many(files)
    fs = mount()
    dice = random.Random(1)
    throttled = proxy.on(where=lambda _: dice.random() < 0.3).fail(503, "SlowDown")

    assert read_tree(fs.path) == files
    (fs / "model").write_bytes(LARGE)
    fs.persist()
    assert bucket.get("model") == LARGE
    assert throttled.hits > 0


def test_a_spell_in_which_everything_is_throttled_is_never_a_missing_file(mount, proxy, bucket):
    files = {f"d{i}/f": content(1000, i) for i in range(8)}
    bucket.put_many(files)
    fs = mount()
    throttled = proxy.on().fail(503, "SlowDown")
    readers = {name: in_background((fs / name).read_bytes) for name in files}
    throttled.wait(len(files))
    stays(lambda: not any(reader.done() for reader in readers.values()), "readers waiting", 5)
    proxy.clear()
    assert {name: reader.result(60) for name, reader in readers.items()} == files


@pytest.mark.parametrize("status", [307, 400])
def test_the_buckets_region_is_learnt_once(mount, proxy, bucket, status):
    def elsewhere(_request: Request) -> Response:
        if status == 307:
            return Response(307, {"x-amz-bucket-region": "ap-south-1"})
        error = "<Code>AuthorizationHeaderMalformed</Code><Region>ap-south-1</Region>"
        return Response(400, {}, f"<Error>{error}</Error>".encode())

    bucket.put("f", b"bytes")
    wrong = proxy.on(where=lambda r: "/ap-south-1/" not in r.headers["authorization"])
    wrong.respond(elsewhere)
    assert read_tree(mount("--region", "us-west-2").path) == {"f": b"bytes"}
    assert wrong.hits == 1


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (error_response(403, "RequestTimeTooSkewed"), "set the clock"),
        (error_response(301, "PermanentRedirect"), "check --region"),
        (error_response(404, "NoSuchBucket"), "no such bucket"),
        (Response(404, {}, b"<html>Not Found</html>"), "does not answer like S3"),
        (Response(200, {}, b"<html>Welcome</html>"), "--endpoint"),
    ],
    ids=["clock", "region", "bucket", "web-404", "web-200"],
)
def test_an_unusable_origin_is_refused_with_the_way_out(mount, proxy, reply, advice):
    proxy.on().respond(lambda _: reply)
    with pytest.raises(AssertionError, match=f"(?s)exited with [12]:.*{advice}"):
        mount()


class EmptyBucket(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_args) -> None:
        pass


@pytest.fixture
def tls_origin(scratch):
    """The options for mounting it, and its certificate."""
    key, certificate = scratch / "key.pem", scratch / "certificate.pem"
    command = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext".split()
    command += ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyBucket) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        origin = {"source": "s3://empty", "endpoint": f"https://127.0.0.1:{server.server_port}"}
        try:
            yield origin, certificate
        finally:
            server.shutdown()


def test_tls_is_verified_against_the_ca_bundle(mount, tls_origin):
    origin, certificate = tls_origin
    with pytest.raises(AssertionError, match="set AWS_CA_BUNDLE"):
        mount(**origin)
    assert mount(**origin, environment={"AWS_CA_BUNDLE": str(certificate)}).mounted


@pytest.mark.skipif(os.geteuid() != 0, reason="NOT RUN: a mount namespace needs root")
@pytest.mark.parametrize("bundle", ["certs/ca-bundle.crt", "ca-bundle.pem"], ids=["redhat", "suse"])
def test_another_distributions_certificates_are_found(binary, env, scratch, tls_origin, bundle):
    origin, certificate = tls_origin
    script = f"""
        mount -t tmpfs tmpfs /etc/ssl; mount -t tmpfs tmpfs /etc/pki 2>/dev/null || true
        mkdir /etc/ssl/certs mnt; cp {certificate} /etc/ssl/{bundle}
        "$0" mount {origin["source"]} mnt --endpoint {origin["endpoint"]}; "$0" umount mnt"""
    namespaces = ["unshare", "--mount-proc", "--pid", "--kill-child"]
    subprocess.run([*namespaces, "sh", "-ec", script, binary], env=env, cwd=scratch, check=True)
