"""An HTTP proxy in front of the S3 server that records requests and injects faults.

    proxy.on("get", key="shard-*", times=2).fail(503, "SlowDown")
    held = proxy.on(method="PUT", key="model").hold()
    held.wait(); ...; held.release()

It runs on threads of the test process. A page fault keeps Python's interpreter lock, so a test
that maps data which must come through the proxy has to do so in a child process.
"""

import contextlib
import dataclasses
import http.client
import socket
import socketserver
import threading
import time
import traceback
from collections.abc import Callable
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler
from typing import Self

from .s3_messages import Request, Response, error_response
from .waiting import wait_until

# Passes a request on, to the next rule that matches and finally to the server.
Forward = Callable[[Request], Response | None]
# Returns the reply, or None to close the connection without one.
Action = Callable[[Request, Forward], Response | None]
Predicate = Callable[[Request], bool]

_HOP_HEADERS = {"connection", "expect", "keep-alive", "transfer-encoding"}


@dataclasses.dataclass
class _CutShort(Response):
    """Announces its whole body, sends `keep` bytes and closes the connection."""

    keep: int = 0


def _matcher(
    *operations: str,
    method: str | None = None,
    key: str | None = None,
    query: dict[str, str] | None = None,
    where: Predicate | None = None,
) -> Predicate:
    def matches(request: Request) -> bool:
        return (
            (not operations or request.operation in operations)
            and method in (None, request.method)
            and (key is None or fnmatchcase(request.key, key))
            and all(
                name in request.query and fnmatchcase(request.query[name], pattern)
                for name, pattern in (query or {}).items()
            )
            and (where is None or where(request))
        )

    return matches


class Rule:
    """What to do with some requests. Choose one action; `hits` counts the requests it took."""

    def __init__(self, matches: Predicate, skip: int, times: int | None) -> None:
        self.hits = 0
        self.action: Action | None = None
        self._matches = matches
        self._skip = skip
        self._times = times
        self._held = 0
        self._lock = threading.Lock()
        self._released = threading.Event()

    def do(self, action: Action) -> Self:
        """The general action: `action(request, forward)` returns the reply, or None to hang up."""
        self.action = action
        return self

    def respond(self, make: Callable[[Request], Response]) -> Self:
        """Answers without asking the server."""
        return self.do(lambda request, _: make(request))

    def fail(self, status: int = 500, code: str = "InternalError") -> Self:
        return self.respond(lambda _: error_response(status, code))

    def disconnect(self) -> Self:
        """Hangs up without forwarding."""
        return self.do(lambda _request, _forward: None)

    def drop_reply(self) -> Self:
        """Forwards, then hangs up: the request took effect and its sender cannot know."""

        def action(request: Request, forward: Forward) -> None:
            forward(request)

        return self.do(action)

    def delay(self, seconds: float) -> Self:
        def action(request: Request, forward: Forward) -> Response | None:
            self._released.wait(seconds)
            return forward(request)

        return self.do(action)

    def hold(self) -> Self:
        """Keeps requests until `release`, then forwards them even if their sender has gone."""

        def action(request: Request, forward: Forward) -> Response | None:
            self._park()
            return forward(request)

        return self.do(action)

    def hold_reply(self) -> Self:
        """Forwards at once and keeps the replies until `release`."""

        def action(request: Request, forward: Forward) -> Response | None:
            response = forward(request)
            self._park()
            return response

        return self.do(action)

    def truncate(self, keep: int) -> Self:
        """Hangs up after `keep` bytes of the reply's body."""
        return self.rewrite_response(lambda _, r: _CutShort(r.status, r.headers, r.body, keep))

    def rewrite_request(self, edit: Callable[[Request], object]) -> Self:
        """Lets `edit` change the request in place, and signs it again."""

        def action(request: Request, forward: Forward) -> Response | None:
            edit(request)
            request.sign()
            return forward(request)

        return self.do(action)

    def rewrite_response(self, edit: Callable[[Request, Response], Response | None]) -> Self:
        """Lets `edit` change the reply in place, or return another."""

        def action(request: Request, forward: Forward) -> Response | None:
            response = forward(request)
            return response and (edit(request, response) or response)

        return self.do(action)

    def wait(self, count: int = 1, timeout: float = 30) -> None:
        """Waits until the rule has taken `count` requests."""
        wait_until(lambda: self.hits >= count, f"{count} request(s) to meet the rule", timeout)

    def wait_held(self, count: int = 1, timeout: float = 30) -> None:
        """Like `wait`, but for `hold_reply` also waits until the server has answered."""
        wait_until(lambda: self._held >= count, f"{count} request(s) to be held", timeout)

    def release(self) -> None:
        """Ends the rule, and lets go of whatever it holds."""
        self._released.set()

    def take(self, request: Request) -> bool:
        """For the proxy: whether the action applies to this request, which is then counted."""
        if self.action is None or self._released.is_set() or not self._matches(request):
            return False
        with self._lock:
            if self._skip > 0:
                self._skip -= 1
                return False
            if self.hits == self._times:
                return False
            self.hits += 1
            return True

    def _park(self) -> None:
        with self._lock:
            self._held += 1
        self._released.wait()


class Proxy:
    """Listens at `endpoint`. Every rule that matches a request applies, the oldest outermost."""

    def __init__(self, server_port: int) -> None:
        self.server_port = server_port
        self.errors: list[str] = []  # Exceptions raised by rules; the fixture fails on any.
        self._rules: list[Rule] = []
        self._records: list[Request] = []
        self._hang: Rule | None = None
        self._closed = False
        self._listener: _Listener | None = _Listener(self, 0)
        self.port = self._listener.server_address[1]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        # Keeps the port ours while the proxy is down. It never listens, so connections are refused.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._reservation.bind(("127.0.0.1", self.port))

    def on(self, *operations: str, skip: int = 0, times: int | None = None, **filters) -> Rule:
        """Adds a rule that passes over `skip` matching requests and takes the next `times`.

        Requests match by any of `operations` (see Request.operation) and by all the filters:
        `method`, `key` (a glob), `query` (names to globs) and `where` (a predicate).
        """
        rule = Rule(_matcher(*operations, **filters), skip, times)
        self._rules.append(rule)
        return rule

    def requests(self, *operations: str, **filters) -> list[Request]:
        """The requests that arrived since `forget`, in order, filtered as in `on`."""
        return list(filter(_matcher(*operations, **filters), list(self._records)))

    def bytes_downloaded(self, key: str = "*") -> int:
        """Object bytes sent to PCache."""
        return sum(request.response_bytes for request in self.requests("get", key=key))

    def bytes_uploaded(self, key: str = "*") -> int:
        """Object bytes received from PCache."""
        return sum(request.request_bytes for request in self.requests(method="PUT", key=key))

    def forget(self) -> None:
        """Drops the records so far."""
        self._records = []

    def clear(self) -> None:
        """Releases every rule."""
        rules, self._rules = self._rules, []
        for rule in rules:
            rule.release()

    def down(self) -> None:
        """Cuts open connections and refuses new ones, until `up`."""
        if self._listener:
            self._listener.stop()
            self._listener = None

    def hang(self) -> Rule:
        """Accepts requests and answers none, until `up`."""
        self._hang = self.on().hold()
        return self._hang

    def up(self) -> None:
        if self._hang:
            self._hang.release()
        self._listener = self._listener or _Listener(self, self.port)

    def close(self) -> None:
        self._closed = True
        self.down()
        self.clear()
        self._reservation.close()

    def exchange(self, request: Request, send: Forward) -> Response | None:
        """For the listener: records one request and runs it through the rules."""
        record = dataclasses.replace(
            request,
            headers=dict(request.headers),
            body=b"",
            request_bytes=len(request.body),
            arrived=time.monotonic(),
        )
        self._records.append(record)
        try:
            response = self._apply(list(self._rules), request, send)
        except Exception:
            self.errors.append(traceback.format_exc())
            response = None
        if response:
            record.status = response.status
            record.response_bytes = len(_body_to_send(request, response))
        record.answered = time.monotonic()
        return response

    def _apply(self, rules: list[Rule], request: Request, send: Forward) -> Response | None:
        for index, rule in enumerate(rules):
            if rule.take(request):
                rest = rules[index + 1 :]
                return rule.action(request, lambda r, rest=rest: self._apply(rest, r, send))
        return None if self._closed else send(request)


def _body_to_send(request: Request, response: Response) -> bytes:
    if request.method == "HEAD":
        return b""
    return response.body[: response.keep] if isinstance(response, _CutShort) else response.body


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    allow_reuse_port = True
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, proxy: Proxy, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Connection)
        self.proxy = proxy
        self._connections: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def process_request(self, request, client_address) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self._upstream = http.client.HTTPConnection(
            "127.0.0.1", self.server.proxy.server_port, timeout=120
        )
        # PCache may hang up, or be killed, at any moment.
        with contextlib.closing(self._upstream), contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_args) -> None:
        pass

    def _serve(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        request = Request(self.command, self.path, _end_to_end(headers), self.rfile.read(length))
        arrived_whole = len(request.body) == length
        response = self.server.proxy.exchange(request, self._send) if arrived_whole else None
        if response is None or isinstance(response, _CutShort):
            self.close_connection = True
        if response is not None:
            self._reply(request, response)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve  # noqa: N815

    def _reply(self, request: Request, response: Response) -> None:
        headers = _end_to_end(response.headers)
        if self.command != "HEAD" or "content-length" not in headers:
            headers["content-length"] = str(len(response.body))
        self.send_response_only(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(_body_to_send(request, response))

    def _send(self, request: Request) -> Response | None:
        if request.body or "content-length" in request.headers:
            request.headers["content-length"] = str(len(request.body))
        # The second attempt covers a kept connection that the server has closed meanwhile.
        for _ in range(2):
            try:
                return self._ask_server(request)
            except (OSError, http.client.HTTPException):
                self._upstream.close()
        return None

    def _ask_server(self, request: Request) -> Response:
        # The Host header is signed, so it goes on unchanged.
        upstream = self._upstream
        upstream.putrequest(
            request.method, request.target, skip_host=True, skip_accept_encoding=True
        )
        for name, value in request.headers.items():
            upstream.putheader(name, value)
        # A server that refuses an upload may answer and hang up before it has read the body.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            upstream.endheaders(request.body or None)
        reply = upstream.getresponse()
        headers = {name.lower(): value for name, value in reply.getheaders()}
        return Response(reply.status, headers, reply.read())


def _end_to_end(headers: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _HOP_HEADERS}
