"""Hosts for a test's servers: addresses on loopback, or network namespaces on a switch.

    network = Namespaces()
    a, b = network.add_host("a", nics=2), network.add_host("b")
    subprocess.run([*a.launcher, "ping", b.address])
    cut = network.cut([a], [b]); ...; network.heal(cut)

The switch is a namespace too, so the machine's own network is never changed and no packet can
leave. Only the network namespace is entered: files, mounts and process ids stay shared.
"""

import contextlib
import ctypes
import dataclasses
import functools
import itertools
import os
import random
import shutil
import socket
import subprocess
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from .waiting import in_background

_CLONE_NEWNET = 0x40000000
# Below the ephemeral range, so that no outgoing connection takes the port of a stopped server.
_FIRST_PORT = 21000
_NICS = 2
_SWITCH_NUMBER = 254


@functools.cache
def namespace_obstacle() -> str | None:
    """Why `Namespaces` cannot be used here, if it cannot."""
    for program in ("ip", "tc", "nft", "nsenter", "unshare"):
        if not shutil.which(program):
            return f"{program} is not on PATH"
    probe = ["unshare", "--net", "sh", "-c", "ip link add name br0 type bridge && nft add table t"]
    done = subprocess.run(probe, capture_output=True, text=True, check=False)
    return done.stderr.strip() if done.returncode else None


@dataclasses.dataclass(eq=False)
class Host:
    """Where a process runs. It has one address for each NIC."""

    name: str
    addresses: list[str]
    pid: int | None = None  # Of a process that keeps its namespace alive. None on loopback.

    @property
    def address(self) -> str:
        return self.addresses[0]

    @property
    def launcher(self) -> list[str]:
        """What to put before a command so that it runs here, with the same process id."""
        return [] if self.pid is None else ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def run(self, *command: object, stdin: str = "") -> str:
        words = [*self.launcher, *map(str, command)]
        done = subprocess.run(words, input=stdin, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{' '.join(words)} on {self.name}: {done.stderr}"
        return done.stdout

    def socket(self) -> socket.socket:
        """A TCP socket that belongs to this host, whichever thread uses it."""
        if self.pid is None:
            return socket.socket()

        def make() -> socket.socket:
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), f"setns to {self.name}")
            return socket.socket()

        return in_background(make).result()

    def traffic(self, nic: int = 0) -> tuple[int, int]:
        """The bytes received and sent on one NIC of a host in a namespace."""
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        fields = next(line.split(":")[1].split() for line in lines if f"eth{nic}:" in line)
        return int(fields[0]), int(fields[8])


class Loopback:
    """Gives each host addresses of its own in a block of 127/8 that no other test is using."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._ports = itertools.count(_FIRST_PORT + 1)
        self._claim = socket.socket()
        for _ in range(100):
            self._block = f"127.{random.SystemRandom().randrange(64, 255)}.{os.getpid() % 256}"
            with contextlib.suppress(OSError):
                self._claim.bind((f"{self._block}.{_SWITCH_NUMBER}", _FIRST_PORT))
                break
        else:
            raise RuntimeError(f"port {_FIRST_PORT} is taken on all of loopback")
        self.switch = Host("switch", [f"{self._block}.{_SWITCH_NUMBER}"])

    def add_host(self, name: str, nics: int = 1) -> Host:
        return Host(name, [self._new_address() for _ in range(nics)])

    def renumber(self, host: Host) -> None:
        host.addresses = [self._new_address() for _ in host.addresses]

    def new_port(self) -> int:
        """One that is free in the whole block."""
        while True:
            port = next(self._ports)
            with contextlib.suppress(OSError), socket.socket() as probe:
                probe.bind((self.switch.address, port))
                return port

    def close(self) -> None:
        self._claim.close()

    def _new_address(self) -> str:
        return f"{self._block}.{next(self._numbers)}"


@dataclasses.dataclass(eq=False)
class Cut:
    """For each host, the addresses whose packets it silently drops."""

    deaf_to: dict[Host, set[str]]


class Namespaces:
    """A namespace for each host, and one for the `switch`, which has a bridge for each NIC."""

    def __init__(self) -> None:
        self.hosts: list[Host] = []
        self._numbers = itertools.count(1)
        self._ports = itertools.count(_FIRST_PORT)
        self._keepers: list[subprocess.Popen] = []
        self._cuts: list[Cut] = []
        self._lock = threading.Lock()
        self.switch = self._new_namespace("switch", _addresses(_SWITCH_NUMBER, _NICS))
        for nic, address in enumerate(self.switch.addresses):
            # A bridge with no address of its own takes one from a port, and changes it with them.
            _ip(
                self.switch,
                f"link add name br{nic} address 02:00:00:00:00:0{nic + 1} up type bridge",
                f"address add {address}/24 dev br{nic}",
            )

    def add_host(self, name: str, nics: int = 1) -> Host:
        host = self._new_namespace(name, _addresses(next(self._numbers), nics))
        self.hosts.append(host)
        for nic, address in enumerate(host.addresses):
            port = self._port(host, nic)
            _ip(
                self.switch,
                f"link add name {port} type veth peer name eth{nic} netns {host.pid}",
                f"link set dev {port} master br{nic} up",
            )
            _ip(host, f"address add {address}/24 dev eth{nic}", f"link set dev eth{nic} up")
        return host

    def renumber(self, host: Host) -> None:
        """Gives the host new addresses. Nobody answers at the old ones."""
        host.addresses = _addresses(next(self._numbers), len(host.addresses))
        for nic, address in enumerate(host.addresses):
            _ip(host, f"address flush dev eth{nic}", f"address add {address}/24 dev eth{nic}")

    def new_port(self) -> int:
        return next(self._ports)

    def cut(self, these: Sequence[Host], those: Sequence[Host], one_way: bool = False) -> Cut:
        """Loses the packets from `these` to `those`, and back. Cuts may overlap."""
        deaf_to = {host: _addresses_of(these) for host in those}
        if not one_way:
            deaf_to |= {host: _addresses_of(those) for host in these}
        cut = Cut(deaf_to)
        with self._lock:
            self._cuts.append(cut)
            self._filter(deaf_to)
        return cut

    def isolate(self, *hosts: Host) -> Cut:
        """Cuts these off from all other hosts. They still reach the switch, and so the origin."""
        return self.cut(hosts, [host for host in self.hosts if host not in hosts])

    def heal(self, cut: Cut | None = None) -> None:
        """Ends one cut, or all."""
        with self._lock:
            ended = [cut] if cut else self._cuts
            self._cuts = [each for each in self._cuts if each not in ended]
            self._filter({host for each in ended for host in each.deaf_to})

    def plug(self, host: Host, nic: int, plugged: bool) -> None:
        """Takes a NIC's cable off the switch, unknown to the host, or puts it back."""
        master = f"master br{nic}" if plugged else "nomaster"
        _ip(self.switch, f"link set dev {self._port(host, nic)} {master}")

    def cap(self, host: Host, bytes_per_second: int) -> None:
        """Limits each NIC of the host, in each direction."""
        # The bucket must hold more than one segmentation offload of 64 KiB.
        burst = max(bytes_per_second // 100, 128 * 1024)
        limit = ["root", "tbf", "rate", f"{bytes_per_second}bps", "burst", burst, "latency", "50ms"]
        for nic in range(len(host.addresses)):
            host.run("tc", "qdisc", "replace", "dev", f"eth{nic}", *limit)
            self.switch.run("tc", "qdisc", "replace", "dev", self._port(host, nic), *limit)

    def close(self) -> None:
        """A namespace goes, with its devices and rules, when its last process has."""
        for host in (self.switch, *self.hosts):
            host.pid = 0  # No process, whereas the old number will be another's.
        for keeper in self._keepers:
            keeper.kill()
            keeper.communicate()

    def _new_namespace(self, name: str, addresses: list[str]) -> Host:
        # The keeper reads a pipe from this process, so it ends even if this process is killed.
        keeper = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "ip link set dev lo up && echo made && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._keepers.append(keeper)
        # Until it says so, entering its namespace would mean entering the machine's.
        assert keeper.stdout.readline() == b"made\n", "could not make a network namespace"
        return Host(name, addresses, keeper.pid)

    def _port(self, host: Host, nic: int) -> str:
        return f"port{self.hosts.index(host)}n{nic}"

    def _filter(self, hosts: Iterable[Host]) -> None:
        for host in hosts:
            ignored = {address for cut in self._cuts for address in cut.deaf_to.get(host, ())}
            drops = "".join(f"ip saddr {address} drop; " for address in sorted(ignored))
            chain = f"chain input {{ type filter hook input priority 0; {drops}}}"
            script = f"add table ip cuts\ndelete table ip cuts\ntable ip cuts {{\n{chain}\n}}\n"
            host.run("nft", "-f", "-", stdin=script)


def _addresses(number: int, nics: int) -> list[str]:
    assert nics <= _NICS
    return [f"10.77.{nic}.{number}" for nic in range(nics)]


def _addresses_of(hosts: Iterable[Host]) -> set[str]:
    return {address for host in hosts for address in host.addresses}


def _ip(host: Host, *commands: str) -> None:
    host.run("ip", "-batch", "-", stdin="\n".join(commands) + "\n")
