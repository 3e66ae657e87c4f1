"""A TCP relay of the test's own, which can record what passes."""

import contextlib
import socket
import threading
import time

from .netns import Host

_CHUNK_BYTES = 256 * 1024


class Relay:
    """Listens on `host` at `address`, and passes each connection on to `target`.

    It connects from `host` too, or with `outward` from the machine's own loopback.
    With `record`, `streams` gains the bytes of each direction of each connection.
    Whatever is sent to the target is held for `delay` seconds.
    """

    def __init__(
        self, host: Host, port: int, target: str, outward: bool = False, record: bool = False
    ) -> None:
        self.address = f"{host.address}:{port}"
        self.target = target
        self.delay = 0.0
        self.streams: list[bytearray] = []
        self._record = record
        self._new_socket = socket.socket if outward else host.socket
        self._open: set[socket.socket] = set()
        self._listener = host.socket()
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._listener.bind((host.address, port))
        self._listener.listen(512)
        threading.Thread(target=self._accept, daemon=True).start()

    def saw(self, text: bytes) -> bool:
        return any(text in stream for stream in list(self.streams))

    def close(self) -> None:
        _hang_up(self._listener, *self._open)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        host, port = self.target.rsplit(":", 1)
        with near, contextlib.suppress(OSError), self._new_socket() as far:
            far.connect((host, int(port)))
            self._open |= {near, far}
            back = threading.Thread(target=self._pump, args=(far, near), daemon=True)
            back.start()
            self._pump(near, far, slow=True)
            back.join()
            self._open -= {near, far}

    def _pump(self, source: socket.socket, sink: socket.socket, slow: bool = False) -> None:
        stream = bytearray()
        if self._record:
            self.streams.append(stream)
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(_CHUNK_BYTES):
                if self._record:
                    stream += chunk
                if slow and self.delay:
                    time.sleep(self.delay)
                sink.sendall(chunk)
        _hang_up(source, sink)


def _hang_up(*connections: socket.socket) -> None:
    for connection in connections:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
