"""A seeded plan of faults, and carrying it out on a cluster in namespaces.

Faults overlap freely, but for the limit of the promise of two copies: a disk is wiped only when
what the previous wipe took has been copied again.
"""

import contextlib
import dataclasses
import itertools
import random
import threading
import time
from collections.abc import Iterator, Sequence
from signal import SIGCONT, SIGSTOP

from ..cluster import Cluster
from ..mount import Mount, NeverServedError
from ..proxy import Proxy
from ..service import Service
from ..waiting import in_background, wait_until

LEASE_SECONDS = 6

# Each kind of fault, and the roles of its victims.
KINDS = {
    "kill worker": ["worker"],
    "pause worker": ["worker"],
    "isolate worker": ["worker"],  # With its node's mount.
    "split workers": ["worker", "worker"],
    "deafen worker": ["worker", "worker"],
    "move worker": ["worker"],
    "wipe worker": ["worker"],
    "kill master": ["master"],
    "stop master": ["master"],
    "pause master": ["master"],
    "isolate master": ["master"],
    "starve master": ["master"],  # Of etcd, while clients still reach it.
    "kill etcd": ["etcd"],
    "pause etcd": ["etcd"],
    "isolate etcd": ["etcd"],
    "lose quorum": ["etcd", "etcd"],
    "kill mount": ["mount"],
    "pause mount": ["mount"],
}
# The first of each of these outlasts the lease.
_LONG_AT_FIRST = {"isolate worker", "lose quorum", "pause mount"}
# Unnoticed, noticed, and past the lease; and how often.
_DURATIONS = [(0.3, 2.5), (4, 6), (LEASE_SECONDS + 3, LEASE_SECONDS + 6)], [14, 4, 1]
_GAP_SECONDS = (0.5, 4.5)
_DIRTYING_SECONDS = 3
_RESTART_SECONDS = 180


@dataclasses.dataclass(frozen=True)
class Fault:
    kind: str
    victims: tuple[tuple[str, int], ...]  # Roles and numbers.
    seconds: float
    rest: float  # Until the next begins.
    origin: str  # Meanwhile: "well", "slow", or "full", which refuses every change.

    def __str__(self) -> str:
        numbers = " and ".join(str(number) for _, number in self.victims)
        return f"{self.kind} {numbers} for {self.seconds:.1f} s, origin {self.origin}"


def plan(seed: int, count: int, sizes: dict[str, int]) -> list[Fault]:
    """Deals the kinds like cards, so that each occurs before any repeats. `sizes` is by role."""
    chance = random.Random(seed)
    rounds = (chance.sample(sorted(KINDS), len(KINDS)) for _ in itertools.count())
    faults: list[Fault] = []
    now, free_at = 0.0, {}
    for kind in itertools.islice(itertools.chain.from_iterable(rounds), count):
        role = KINDS[kind][0]
        candidates = chance.sample([(role, number) for number in range(sizes[role])], sizes[role])
        candidates.sort(key=lambda victim: max(free_at.get(victim, 0), now))
        victims = tuple(candidates[: len(KINDS[kind])])
        limits = chance.choices(*_DURATIONS)[0]
        if kind in _LONG_AT_FIRST and len(faults) < len(KINDS):
            limits = _DURATIONS[0][-1]
        origin = chance.choices(["well", "slow", "full"], [3, 1, 2])[0]
        if kind == "wipe worker":
            origin = "full"
        fault = Fault(kind, victims, chance.uniform(*limits), chance.uniform(*_GAP_SECONDS), origin)
        faults.append(fault)
        free_at |= dict.fromkeys(victims, now + fault.seconds)
        now += fault.rest
    return faults


class Nemesis:
    """Carries out faults. It prints each with the time, in the history's clock."""

    def __init__(self, cluster: Cluster, proxy: Proxy) -> None:
        self._cluster = cluster
        self._network = cluster.network
        self._proxy = proxy
        self._roles = {
            "worker": cluster.workers,
            "master": cluster.masters,
            "etcd": cluster.etcd.members,
            "mount": cluster.mounts,
        }
        self._busy = {
            (role, number): threading.Lock()
            for role, members in self._roles.items()
            for number in range(len(members))
        }
        self._wiping = threading.Lock()
        self._wiped_ns = 0

    def run(self, faults: Sequence[Fault]) -> None:
        """Returns when every fault is over, and every process serves again."""
        running = []
        try:
            for fault in faults:
                if any(each.done() and each.exception() for each in running):
                    break
                if fault.kind == "wipe worker":
                    self._make_wipe_safe()
                self._set_origin(fault.origin)
                if fault.kind == "wipe worker":
                    time.sleep(_DIRTYING_SECONDS)
                for victim in fault.victims:
                    self._busy[victim].acquire()
                running.append(in_background(self._inflict, fault))
                time.sleep(fault.rest)
        finally:
            errors = [each.exception() for each in running]
        for error in filter(None, errors):
            raise error
        self._set_origin("well")

    def _make_wipe_safe(self) -> None:
        self._wiping.acquire()
        if self._wiped_ns:
            self._cluster.wait_for_copies(self._wiped_ns, timeout=_RESTART_SECONDS)

    def _set_origin(self, state: str) -> None:
        self._proxy.clear()
        self._proxy.forget()
        if state == "slow":
            self._proxy.on().delay(0.5)
        elif state == "full":
            changes = self._proxy.on(where=lambda request: request.method not in ("GET", "HEAD"))
            changes.fail(503, "SlowDown")

    def _inflict(self, fault: Fault) -> None:
        try:
            victims = [self._roles[role][number] for role, number in fault.victims]
            for victim in victims:
                assert victim.running, f"{victim} ended by itself:\n{victim.log_tail()}"
            verb = fault.kind.split()[0]
            print(f"{time.monotonic():.3f} {fault}", flush=True)
            with contextlib.contextmanager(getattr(self, f"_{verb}"))(*victims):
                time.sleep(fault.seconds)
            print(f"{time.monotonic():.3f}     over: {fault}", flush=True)
        finally:
            for victim in fault.victims:
                self._busy[victim].release()
            if fault.kind == "wipe worker":
                self._wiping.release()

    # Each begins a fault, yields, and ends it.

    def _kill(self, victim: Service | Mount) -> Iterator[None]:
        victim.kill()
        yield
        _restart(victim)

    def _stop(self, victim: Service) -> Iterator[None]:
        assert victim.stop() == 0, f"{victim} did not stop gracefully:\n{victim.log_tail()}"
        yield
        _restart(victim)

    def _pause(self, victim: Service | Mount) -> Iterator[None]:
        victim.send_signal(SIGSTOP)
        yield
        victim.send_signal(SIGCONT)

    def _move(self, worker: Service) -> Iterator[None]:
        worker.kill()
        worker.move()
        yield
        _restart(worker)

    def _wipe(self, worker: Service) -> Iterator[None]:
        worker.kill()
        worker.wipe()
        yield
        _restart(worker)
        self._wiped_ns = time.time_ns()

    def _isolate(self, victim: Service) -> Iterator[None]:
        cut = self._network.isolate(victim.host)
        yield
        self._network.heal(cut)

    def _split(self, one: Service, other: Service, one_way: bool = False) -> Iterator[None]:
        cut = self._network.cut([one.host], [other.host], one_way)
        yield
        self._network.heal(cut)

    def _deafen(self, one: Service, other: Service) -> Iterator[None]:
        return self._split(one, other, one_way=True)

    def _starve(self, master: Service) -> Iterator[None]:
        cut = self._network.cut([master.host], [member.host for member in self._roles["etcd"]])
        yield
        self._network.heal(cut)

    def _lose(self, killed: Service, isolated: Service) -> Iterator[None]:
        killed.kill()
        yield from self._isolate(isolated)
        _restart(killed)


def _restart(victim: Service | Mount) -> None:
    """Like a supervisor, tries again if it gives up on starting amid the other faults."""

    def serves() -> bool:
        status = _start_mount(victim) if isinstance(victim, Mount) else _start_service(victim)
        assert status in (None, 1), f"{victim} crashed:\n{victim.log_tail()}"
        return status is None

    wait_until(serves, f"{victim} to start again", _RESTART_SECONDS, poll=1)


# Each returns the exit status, or None if it serves.


def _start_mount(mount: Mount) -> int | None:
    try:
        mount.start(foreground=True)
    except NeverServedError as error:
        return error.status
    return None


def _start_service(service: Service) -> int | None:
    service.launch()
    wait_until(lambda: not service.running or service.ready(), str(service), _RESTART_SECONDS)
    return None if service.running else service.wait_for_exit()
