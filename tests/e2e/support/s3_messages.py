"""S3 requests and responses as the proxy sees them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote
from xml.sax.saxutils import escape

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from .s3_server import ACCESS_KEY, REGION, SECRET_KEY


@dataclass
class Response:
    """Header names are in lower case. Content-Length is set on sending, except for a HEAD."""

    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


@dataclass
class Request:
    """Header names are in lower case. `target` is the path and query, still percent-encoded."""

    method: str
    target: str
    headers: dict[str, str]
    body: bytes = field(default=b"", repr=False)
    # Filled in by the proxy, whose records keep sizes and drop bodies.
    status: int | None = None
    request_bytes: int = 0
    response_bytes: int = 0
    arrived: float = 0
    answered: float | None = None

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def key(self) -> str:
        """The object's key; empty for a request on the bucket."""
        path = unquote(self.target.partition("?")[0])[1:]
        path_style = self.headers.get("host", "").startswith(("127.0.0.1", "10.", "localhost"))
        return path.partition("/")[2] if path_style else path

    @property
    def operation(self) -> str:
        """One of: get, head, put, copy, delete, list, delete_many, head_bucket, location,
        create_upload, upload_part, copy_part, complete_upload, abort_upload, list_uploads,
        list_parts.
        """
        query = self.query
        copies = "x-amz-copy-source" in self.headers
        if "uploadId" in query:
            return {
                "PUT": "copy_part" if copies else "upload_part",
                "POST": "complete_upload",
                "DELETE": "abort_upload",
                "GET": "list_parts",
            }[self.method]
        if "uploads" in query:
            return "create_upload" if self.method == "POST" else "list_uploads"
        if "delete" in query:
            return "delete_many"
        if "location" in query:
            return "location"
        if not self.key:
            return "head_bucket" if self.method == "HEAD" else "list"
        return "copy" if copies else self.method.lower()

    def sign(self) -> None:
        """Replaces the signature with a valid one, after a rewrite."""
        stale = {"authorization", "x-amz-date", "x-amz-content-sha256", "x-amz-security-token"}
        headers = {name: value for name, value in self.headers.items() if name not in stale}
        url = f"http://{headers['host']}{self.target}"
        signed = AWSRequest(self.method, url, headers, self.body)
        S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", REGION).add_auth(signed)
        self.headers = {name.lower(): value for name, value in signed.headers.items()}


def _xml_response(status: int, document: str) -> Response:
    body = f'<?xml version="1.0" encoding="UTF-8"?>\n{document}'.encode()
    return Response(status, {"content-type": "application/xml"}, body)


def error_response(status: int, code: str, message: str = "injected by the test") -> Response:
    return _xml_response(
        status, f"<Error><Code>{escape(code)}</Code><Message>{escape(message)}</Message></Error>"
    )


def listing_response(
    request: Request,
    objects: Iterable[tuple[str, int]] = (),
    prefixes: Iterable[str] = (),
    next_token: str | None = None,
) -> Response:
    """A made-up ListObjectsV2 page of (key, size) pairs, encoded as `request` asked."""
    url_encoded = request.query.get("encoding-type") == "url"
    encode = quote if url_encoded else escape
    parts = ["<EncodingType>url</EncodingType>"] if url_encoded else []
    parts.append(f"<IsTruncated>{'true' if next_token else 'false'}</IsTruncated>")
    if next_token:
        parts.append(f"<NextContinuationToken>{escape(next_token)}</NextContinuationToken>")
    parts += [
        f"<Contents><Key>{encode(key)}</Key><LastModified>2024-01-01T00:00:00.000Z</LastModified>"
        f'<ETag>"{size:032x}"</ETag><Size>{size}</Size></Contents>'
        for key, size in objects
    ]
    parts += [f"<CommonPrefixes><Prefix>{encode(p)}</Prefix></CommonPrefixes>" for p in prefixes]
    return _xml_response(200, f"<ListBucketResult>{''.join(parts)}</ListBucketResult>")
