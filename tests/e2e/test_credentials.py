"""Each source of credentials, through a real mount. Every issuer is a mock on loopback."""

import json
import re
import threading
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

from support import MIB, Proxy, Request, content, error_response, read_tree, wait_until

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
ROLE = "arn:aws:iam::123456789012:role/train"
ROLES_PATH = "/latest/meta-data/iam/security-credentials/"
# In every secret and token, so that one search finds any leak.
SECRET = "hush-hush"


class Issuer(ThreadingHTTPServer):
    """Plays STS, a container agent and instance metadata. The proxy admits only its live keys."""

    def __init__(self, proxy: Proxy) -> None:
        super().__init__(("127.0.0.1", 0), IssuerHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lifetime = timedelta(hours=1)
        self.issued = 0
        self.live: set[str] = set()
        self.forms: list[dict[str, str]] = []
        proxy.on().do(self._admit)

    def issue(self) -> dict[str, str]:
        self.issued += 1
        key = f"KEY{self.issued}"
        self.live.add(key)
        return {
            "AccessKeyId": key,
            "SecretAccessKey": f"{SECRET}-secret",
            "SessionToken": f"{SECRET}-{key}",
            "Expiration": (datetime.now(UTC) + self.lifetime).isoformat(),
        }

    def issue_as_metadata(self) -> str:
        return json.dumps(self.issue()).replace("SessionToken", "Token")

    def issue_as_profile(self, name: str = "default") -> str:
        keys = self.issue()
        return (
            f"[{name}]\naws_access_key_id = {keys['AccessKeyId']}\n"
            f"aws_secret_access_key = {keys['SecretAccessKey']}\n"
            f"aws_session_token = {keys['SessionToken']}\n"
        )

    def _admit(self, request: Request, forward):
        key = access_key_of(request.headers)
        token = request.headers.get("x-amz-security-token")
        if key not in self.live or token != f"{SECRET}-{key}":
            return error_response(400, "ExpiredToken", f"the token {token} has expired")
        request.sign()
        return forward(request)


def access_key_of(headers) -> str | None:
    found = re.search(r"Credential=([^/]+)/", headers.get("authorization", ""))
    return found and found[1]


class IssuerHandler(BaseHTTPRequestHandler):
    def do_PUT(self) -> None:
        asked_properly = "x-aws-ec2-metadata-token-ttl-seconds" in self.headers
        self.answer("session" if self.path == "/latest/api/token" and asked_properly else None)

    def do_GET(self) -> None:
        in_session = self.headers["x-aws-ec2-metadata-token"] == "session"
        if in_session and self.path == ROLES_PATH:
            self.answer("train")
        elif (in_session and self.path == ROLES_PATH + "train") or (
            self.path == "/agent" and self.headers["authorization"] == f"{SECRET}-agent"
        ):
            self.answer(self.server.issue_as_metadata())
        else:
            self.answer(None)

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        self.server.forms.append(form | {"caller": access_key_of(self.headers)})
        fields = "".join(f"<{k}>{v}</{k}>" for k, v in self.server.issue().items())
        action = form["Action"]
        result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
        self.answer(f"<{action}Response>{result}</{action}Response>")

    def answer(self, text: str | None) -> None:
        self.send_response(401 if text is None else 200)
        self.end_headers()
        self.wfile.write((text or "").encode())

    def log_message(self, *_args) -> None:
        pass


@pytest.fixture
def issuer(proxy) -> Iterator[Issuer]:
    with Issuer(proxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def aws_files(env) -> Path:
    directory = Path(env["HOME"]) / ".aws"
    directory.mkdir()
    return directory


def container(issuer: Issuer) -> dict[str, str | None]:
    return NO_KEYS | {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{issuer.url}/agent",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN": f"{SECRET}-agent",
    }


def assert_works_and_leaks_nothing(fs, bucket) -> None:
    (fs / "proof").write_bytes(b"proof")
    fs.persist()
    assert bucket.get("proof") == b"proof"
    assert SECRET not in fs.log() + json.dumps(fs.status())


def test_a_named_profile_wins_over_the_environment(mount, issuer, bucket, aws_files):
    (aws_files / "credentials").write_text(issuer.issue_as_profile("train"))
    assert_works_and_leaks_nothing(mount("--credentials", "profile:train"), bucket)


def test_a_credential_process_is_run(mount, issuer, bucket, aws_files):
    (aws_files / "issued keys").write_text(json.dumps(issuer.issue() | {"Version": 1}))
    (aws_files / "config").write_text(
        f'[default]\ncredential_process = cat "{aws_files}/issued keys"'
    )
    assert_works_and_leaks_nothing(mount(environment=NO_KEYS), bucket)


def test_a_profile_assumes_a_chain_of_roles(mount, issuer, bucket, aws_files):
    (aws_files / "credentials").write_text(issuer.issue_as_profile("base"))
    (aws_files / "config").write_text(
        f"[profile hop]\nrole_arn = {ROLE}-hop\nsource_profile = base\n"
        f"[profile train]\nrole_arn = {ROLE}\nsource_profile = hop\nexternal_id = a&b\n"
    )
    environment = NO_KEYS | {"AWS_PROFILE": "train", "AWS_ENDPOINT_URL_STS": issuer.url}
    assert_works_and_leaks_nothing(mount(environment=environment), bucket)
    first, second = issuer.forms[:2]
    assert (first["caller"], first["RoleArn"]) == ("KEY1", f"{ROLE}-hop")
    assert (second["caller"], second["RoleArn"], second["ExternalId"]) == ("KEY2", ROLE, "a&b")


def test_a_role_is_assumed_at_a_real_sts(mount, proxy, bucket, s3_server):
    environment = {"AWS_ENDPOINT_URL_STS": s3_server.endpoint}
    fs = mount("--credentials", f"role:{ROLE}", environment=environment)
    assert_works_and_leaks_nothing(fs, bucket)
    assert all("x-amz-security-token" in request.headers for request in proxy.requests())


def test_a_web_identity_is_read_afresh_for_each_renewal(mount, issuer, bucket, scratch):
    token = scratch / "token"
    token.write_text(f"{SECRET}-first\n")
    environment = NO_KEYS | {
        "AWS_WEB_IDENTITY_TOKEN_FILE": str(token),
        "AWS_ROLE_ARN": ROLE,
        "AWS_ENDPOINT_URL_STS": issuer.url,
    }
    fs = mount(environment=environment)
    token.write_text(f"{SECRET}-second\n")
    issuer.live.clear()
    assert_works_and_leaks_nothing(fs, bucket)
    assert issuer.forms[0]["WebIdentityToken"] == f"{SECRET}-first"
    assert issuer.forms[-1]["WebIdentityToken"] == f"{SECRET}-second"


def test_instance_metadata_is_asked_within_a_session(mount, issuer, bucket):
    environment = NO_KEYS | {
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": issuer.url,
        "AWS_EC2_METADATA_DISABLED": None,
    }
    assert_works_and_leaks_nothing(mount(environment=environment), bucket)


def test_container_credentials_are_renewed_before_they_expire(mount, issuer, proxy, bucket):
    issuer.lifetime = timedelta(seconds=3)
    fs = mount(environment=container(issuer))
    issued = issuer.issued

    def renewed() -> bool:
        fs.run("refresh", fs.path)
        list(fs.path.iterdir())
        return issuer.issued > issued

    wait_until(renewed, "a renewal")
    assert_works_and_leaks_nothing(fs, bucket)
    assert not [request for request in proxy.requests() if request.status == 400]


def test_credentials_that_expire_during_an_upload_cost_no_restart(mount, issuer, proxy, bucket):
    data = content(17 * MIB)
    fs = mount(environment=container(issuer))
    expiry = proxy.on("upload_part", times=1).rewrite_response(lambda *_: issuer.live.clear())
    (fs / "model").write_bytes(data)
    fs.persist()
    assert expiry.hits == 1
    assert any(request.status == 400 for request in proxy.requests())
    assert len(proxy.requests("create_upload")) == 1
    assert bucket.get("model") == data


def test_dirty_data_waits_for_a_key_file_to_be_rotated(mount, issuer, bucket, scratch):
    keys = scratch / "keys"
    keys.write_text(issuer.issue_as_profile())
    fs = mount("--credentials", f"file:{keys}")
    assert read_tree(fs.path) == {}
    issuer.live.clear()
    (fs / "waiting").write_bytes(b"waiting")
    wait_until(lambda: "expired" in fs.status()["origin"]["last_error"], "the refusal to show")
    assert bucket.keys() == []

    keys.write_text(issuer.issue_as_profile())
    wait_until(lambda: bucket.get("waiting") == b"waiting", "the upload")
    assert_works_and_leaks_nothing(fs, bucket)


def test_a_public_bucket_needs_no_credentials(mount, proxy, bucket):
    bucket.put("f", b"public")
    proxy.on().rewrite_request(lambda _: None)
    assert read_tree(mount("--credentials", "anonymous").path) == {"f": b"public"}
    assert not any("authorization" in request.headers for request in proxy.requests())


def test_having_no_credentials_is_refused_with_the_way_out(mount):
    with pytest.raises(AssertionError, match="no credentials were found.*--credentials anonymous"):
        mount(environment=NO_KEYS)
