"""Just enough of docs/formats/wire.md to call a test's own servers without the client library.

A message is a dictionary by field number; the numbers are in proto/.
"""

import enum
import hmac
import os
import socket
import struct
from typing import Self

from .cluster import Key, Server

PROTOCOL = 1

_PREFIX = struct.Struct("<3sBIII")
_KEEP_ALIVE = 1


class Method(enum.IntEnum):
    HANDSHAKE = 0
    OPEN_LEASE = 1
    LOOKUP = 10
    GET_NODE = 11
    READ_DIR = 12
    CREATE = 20
    REMOVE = 22
    GET_DATASET = 120
    LIST_DATASETS = 121
    LIST_VERSIONS = 122
    LOCATE_OBJECTS = 123
    TAG_VERSION = 124
    PUBLISH_VERSION = 125
    DROP_VERSIONS = 126
    FORGET_DATASET = 127
    CHANGE_HOLDS = 128
    LIST_HOLDS = 129
    FIND_LINK = 130
    READ_BLOB = 200
    LIST_DIRTY = 210
    RELEASE_BLOBS = 211
    GET_MAP = 400
    STOP_SERVER = 440
    PING = 441


class Code(enum.IntEnum):
    NOT_FOUND = 3
    READ_ONLY = 12
    DENIED = 13
    STALE = 19


class Fixed64(int):
    """A number that is not sent as a varint."""


class CallError(Exception):
    def __init__(self, code: int, text: str) -> None:
        super().__init__(f"code {code}: {text}")
        self.code = code


def encode(message: dict) -> bytes:
    encoded = b""
    for field, value in message.items():
        if isinstance(value, Fixed64):
            encoded += _varint(field << 3 | 1) + value.to_bytes(8, "little")
        elif isinstance(value, int):
            encoded += _varint(field << 3) + _varint(value)
        else:
            value = encode(value) if isinstance(value, dict) else value
            encoded += _varint(field << 3 | 2) + _varint(len(value)) + value
    return encoded


def decode(data: bytes, *path: int) -> dict:
    """The message, or the one nested in it at `path`. A repeated field has its last value."""
    message, rest = {}, iter(data)
    while tag := _read_varint(rest):
        if tag & 7 == 0:
            value = _read_varint(rest)
        elif tag & 7 == 1:
            value = Fixed64.from_bytes(bytes(next(rest) for _ in range(8)), "little")
        else:
            value = bytes(next(rest) for _ in range(_read_varint(rest)))
        message[tag >> 3] = value
    return decode(message.get(path[0], b""), *path[1:]) if path else message


def prefix(header_bytes: int, message_bytes: int, payload_bytes: int, version: int = 1) -> bytes:
    return checksummed(_PREFIX.pack(b"PCR", version, header_bytes, message_bytes, payload_bytes))


def frame(header: dict, message: bytes = b"", payload: bytes = b"") -> bytes:
    encoded = encode(header)
    sizes = prefix(len(encoded), len(message), len(payload))
    return sizes + checksummed(encoded + message) + checksummed(payload)


def hello(protocol: int = PROTOCOL, release: bytes = b"test", cluster: bytes = b"") -> bytes:
    return encode({1: protocol, 2: protocol, 3: release, 4: cluster, 5: os.urandom(32)})


def checksummed(part: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in part:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return part and part + (crc ^ 0xFFFFFFFF).to_bytes(4, "little")


class Connection:
    """To a server on loopback that does not use TLS."""

    def __init__(self, server: Server) -> None:
        self.socket = socket.create_connection((server.host.address, server.port), timeout=60)
        self._secret = server.cluster.secret
        self._incoming = self.socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._incoming.close()
        self.socket.close()

    def log_in(self, key: Key | None = None) -> Self:
        """With a key, or with the cluster's secret."""
        name, secret = (key.access_key, key.secret_key) if key else ("", self._secret)
        ours = hello()
        theirs, _ = self.call(Method.HANDSHAKE, ours)
        said = b"".join(len(p).to_bytes(8) + p for p in (ours, theirs, b"", name.encode()))
        signature = hmac.digest(secret.encode(), b"client\0" + said, "sha256")
        self.call(Method.HANDSHAKE, {1: name.encode(), 2: signature})
        return self

    def call(
        self, method: int, request: dict | bytes, link: int = 0, room: int = 0, payload: bytes = b""
    ) -> tuple[bytes, bytes]:
        """Returns the reply's message and payload, or raises CallError."""
        message = encode(request) if isinstance(request, dict) else request
        self.socket.sendall(frame({1: method, 2: room, 6: Fixed64(link)}, message, payload))
        while True:
            _, _, header_bytes, message_bytes, payload_bytes = _PREFIX.unpack(self._part(16))
            head, payload = self._part(header_bytes + message_bytes), self._part(payload_bytes)
            header = decode(head[:header_bytes])
            if header.get(3):
                raise CallError(header[3], header[4].decode(errors="replace"))
            if header.get(7) != _KEEP_ALIVE:
                return head[header_bytes:], payload

    def read_until_closed(self) -> bytes:
        """Raises TimeoutError if the server keeps the connection open."""
        try:
            return self._incoming.read()
        except ConnectionResetError:
            return b""

    def _part(self, size: int) -> bytes:
        received = self._incoming.read(size and size + 4)
        assert len(received) >= size, "the server closed the connection"
        assert received == checksummed(received[:size])
        return received[:size]


def _varint(number: int) -> bytes:
    return bytes([number & 127 | 128]) + _varint(number >> 7) if number > 127 else bytes([number])


def _read_varint(data) -> int:
    number = 0
    for shift, byte in enumerate(data):
        number |= (byte & 127) << 7 * shift
        if byte < 128:
            break
    return number
