"""Bounded waits."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.05


def wait_until(
    condition: Callable[[], T],
    what: str = "the condition",
    timeout: float = 30,
    poll: float = _POLL_SECONDS,
) -> T:
    """Returns the first true value of `condition`, or fails after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}")
        time.sleep(poll)
    return value


def stays(condition: Callable[[], object], what: str = "the condition", seconds: float = 1) -> None:
    """Fails if `condition` is false at any look during the next `seconds`."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition(), f"{what} stopped holding"
        time.sleep(_POLL_SECONDS)


def in_background(function: Callable[..., T], *args: Any) -> Future[T]:
    """Calls `function` on a thread that cannot keep the run from ending."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future
