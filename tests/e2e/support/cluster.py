"""A cluster of real `pcache serve` processes, with links, keys and mounts.

    with Cluster(binary, directory, env) as cluster:
        cluster.start(workers=3, masters=2, etcd=3)
        cluster.link("/data", bucket.url, endpoint=proxy.endpoint)
        a, b = (cluster.mount(worker, "/data") for worker in cluster.workers[:2])

It does not need pytest, so that benchmarks can use it too.
"""

import contextlib
import dataclasses
import json
import re
import secrets
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from .etcd import USER, Etcd
from .mount import Mount, run_pcache
from .netns import Host, Loopback, Namespaces
from .relay import Relay
from .service import Service
from .waiting import wait_until

_BANNER = re.compile(r"^Serving cluster \S+ as .+ ([0-9a-f]{16}) on ", re.MULTILINE)
_MOUNT_DEADLINE_SECONDS = 900
# Many processes share the machine's disk and memory, which the defaults would each claim.
_SERVER_FLAGS = {"--memory": "512M"}
_WORKER_FLAGS = {"--cache-size": "1G"}


@dataclasses.dataclass(frozen=True)
class Key:
    name: str
    access_key: str
    secret_key: str
    file: Path


class Server(Service):
    """One `pcache serve`. `flags` and `env` may be changed while it is stopped."""

    def __init__(self, cluster: "Cluster", host: Host, roles: str, flags: Sequence[object]) -> None:
        super().__init__(host.name, host, cluster.home / host.name, cluster.env)
        self.cluster = cluster
        self.roles = roles
        self.flags = list(flags)
        self.port = cluster.network.new_port()
        self.state = self.home / "state"
        self.cache = self.home / "cache"
        self.id: str | None = None  # Once it has started.

    @property
    def addresses(self) -> list[str]:
        return [f"{address}:{self.port}" for address in self.host.addresses]

    @property
    def address(self) -> str:
        return self.addresses[0]

    def command(self) -> Sequence[object]:
        words = ["--roles", self.roles, "--state", self.state]
        words += ["--secret-file", self.cluster.secret_file]
        for address in self.addresses:
            words += ["--listen", address]
        defaults = dict(_SERVER_FLAGS)
        if "worker" in self.roles:
            defaults |= _WORKER_FLAGS | {"--cache-dir": self.cache}
        if "master" not in self.roles:
            defaults["--cluster"] = self.cluster.address
        elif etcd := self.cluster.etcd:
            defaults |= {"--store": etcd.url} | etcd_login(etcd)
        return [self.cluster.binary, "serve", *words, *_with_defaults(self.flags, defaults)]

    def ready(self) -> bool:
        banner = _BANNER.search(self.log(this_run=True))
        if banner:
            self.id = banner[1]
        return bool(banner)

    def report(self) -> dict[str, Any]:
        """Its entry in `worker ls`."""
        return next(worker for worker in self.cluster.worker_list() if worker["id"] == self.id)

    def counter(self, name: str) -> int:
        """One of its cache's figures, such as `dirty_bytes`."""
        return wait_until(lambda: self.report().get("cache"), f"{self} to answer")[name]

    def wipe(self, identity: bool = False) -> None:
        """Replaces its cache disk with an empty one; with `identity`, its state directory too."""
        assert not self.running
        shutil.rmtree(self.cache)
        self.cache.mkdir()
        if identity:
            shutil.rmtree(self.state)

    def move(self) -> None:
        """Gives it other addresses, as a restarted pod gets."""
        assert not self.running
        self.cluster.network.renumber(self.host)
        self.port = self.cluster.network.new_port()


class Cluster:
    """Owns every process, mount and namespace that it makes, and ends them in `close`.

    `home` must be short enough to hold sockets. `env` goes to the servers, so it carries the
    origin's credentials. With `namespaces`, each host has a network namespace of its own, and
    `network` can cut and cap their links; commands run on the switch, which is never cut off.
    """

    def __init__(
        self, binary: Path, home: Path, env: Mapping[str, str], namespaces: bool = False
    ) -> None:
        self.binary = binary
        self.home = home
        self.env = dict(env) | {"XDG_STATE_HOME": str(home / "xdg")}
        self.servers: list[Server] = []
        self.gateways: list[Service] = []
        self._others: list[Service] = []
        self.mounts: list[Mount] = []
        self.etcds: list[Etcd] = []
        self.etcd: Etcd | None = None  # The cluster's own store, unless that is embedded.
        self.secret = secrets.token_hex(32)
        home.mkdir(parents=True, exist_ok=True)
        self.secret_file = self.private_file("secret", self.secret + "\n")
        self.network = Namespaces() if namespaces else Loopback()
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(self.network.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    # Servers.

    def start(
        self,
        workers: int = 2,
        masters: int = 1,
        etcd: int = 0,
        master_flags: Sequence[object] = (),
        worker_flags: Sequence[object] = (),
    ) -> Self:
        """Gives each role a process of its own. With no `etcd` members the store is embedded."""
        if etcd:
            self.etcd = self.add_etcd(etcd)
        self.start_all([self.add_master(*master_flags, start=False) for _ in range(masters)])
        self.start_all([self.add_worker(*worker_flags, start=False) for _ in range(workers)])
        return self

    def start_all(self, servers: Sequence[Server]) -> None:
        for server in servers:
            server.launch()
        for server in servers:
            server.wait_until_ready()

    def add_etcd(self, size: int = 1, **options: Any) -> Etcd:
        """Starts an etcd, for a link or to be assigned to `etcd`. Options are those of `Etcd`."""
        etcd = Etcd(self.home / f"etcd{len(self.etcds)}", self.network, size, **options)
        self.etcds.append(etcd)
        self._cleanup.callback(etcd.close)
        etcd.start()
        return etcd

    def add_server(self, roles: str, *flags: object, nics: int = 1, start: bool = True) -> Server:
        name = f"{roles.replace(',', '-')}{sum(each.roles == roles for each in self.servers)}"
        server = Server(self, self.network.add_host(name, nics), roles, flags)
        self.servers.append(server)
        self._cleanup.callback(server.kill)
        if start:
            server.start()
        return server

    def add_master(self, *flags: object, **options: Any) -> Server:
        return self.add_server("master", *flags, **options)

    def add_worker(self, *flags: object, **options: Any) -> Server:
        return self.add_server("worker", *flags, **options)

    def adopt(self, service: Service) -> None:
        self._others.append(service)
        self._cleanup.callback(service.kill)

    def adopt_gateway(self, gateway: Service) -> None:
        self.gateways.append(gateway)
        self.adopt(gateway)

    @property
    def masters(self) -> list[Server]:
        return [server for server in self.servers if "master" in server.roles]

    @property
    def workers(self) -> list[Server]:
        return [server for server in self.servers if "worker" in server.roles]

    @property
    def address(self) -> str:
        """What `--cluster` takes."""
        return ",".join(master.address for master in self.masters)

    # Links, keys and mounts.

    def reach(self, endpoint: str) -> str:
        """An endpoint on the machine's loopback, as the cluster's hosts can reach it."""
        if isinstance(self.network, Loopback):
            return endpoint
        return f"http://{self.relay(endpoint.removeprefix('http://'), outward=True).address}"

    def relay(self, target: str, **options: bool) -> Relay:
        relay = Relay(self.network.switch, self.network.new_port(), target, **options)
        self._cleanup.callback(relay.close)
        return relay

    def link(self, path: str, url: str | Path, *flags: object, endpoint: str = "") -> None:
        """Links a directory, or a bucket at an `endpoint` on the machine's loopback."""
        if endpoint:
            flags = ("--endpoint", self.reach(endpoint), *flags)
        self.run("link", "add", path, url if isinstance(url, str) else f"file://{url}", *flags)

    def add_key(self, name: str, path: str, *flags: object, **options: Any) -> Key:
        made = self.json("key", "add", name, "--path", path, *flags, **options)
        access_key, secret_key = made["access_key"], made["secret_key"]
        file = self.private_file(f"{name}.key", f"{access_key}:{secret_key}\n")
        return Key(name, access_key, secret_key, file)

    def mount(
        self,
        worker: Server | None,
        path: str = "/",
        *flags: object,
        key: Key | None = None,
        masters: str | None = None,
        start: bool = True,
        deadline: float = _MOUNT_DEADLINE_SECONDS,
    ) -> Mount:
        """Mounts `path` on a worker's host or, given None, on a new host that has no cache."""
        name = f"mount{len(self.mounts)}"
        host = worker.host if worker else self.network.add_host(name)
        defaults = {"--worker": worker.state if worker else "none", "--memory": "256M"}
        mount = Mount(
            self.binary,
            self.home / name,
            f"pcache://{masters or self.address}{path}",
            _with_defaults(flags, defaults),
            self.client_env(key),
            deadline,
            host.launcher,
        )
        self.mounts.append(mount)
        self._cleanup.callback(mount.close)
        return mount.start() if start else mount

    def client_env(self, key: Key | None = None) -> dict[str, str]:
        """A client has the secret or a key, and never the origin's credentials."""
        env = {k: v for k, v in self.env.items() if not k.startswith(("AWS_", "AZURE_"))}
        env["AWS_EC2_METADATA_DISABLED"] = "true"
        if key:
            return env | {"PCACHE_KEY": f"{key.access_key}:{key.secret_key}"}
        return env | {"PCACHE_SECRET": self.secret}

    def private_file(self, name: str, text: str) -> Path:
        path = self.home / name
        path.touch(mode=0o600)
        path.write_text(text)
        return path

    # Commands.

    def run(
        self, *args: object, key: Key | None = None, masters: str | None = None, **options: Any
    ) -> subprocess.CompletedProcess:
        """Runs `pcache ARGS` against the cluster. Options are those of `run_pcache`."""
        options.setdefault("env", self.client_env(key))
        options["env"] = options["env"] | {"PCACHE_CLUSTER": masters or self.address}
        return run_pcache(self.binary, *args, launcher=self.network.switch.launcher, **options)

    def json(self, *args: object, **options: Any) -> Any:
        return json.loads(self.run(*args, "--json", **options).stdout)

    def status(self, *flags: object) -> dict[str, Any]:
        return self.json("status", *flags)

    def worker_list(self) -> list[dict[str, Any]]:
        return self.json("worker", "ls")

    def counters(self, name: str) -> dict[Server, int]:
        """One of the caches' figures, for each worker that answers."""
        caches = {worker["id"]: worker.get("cache") for worker in self.worker_list()}
        return {each: caches[each.id][name] for each in self.workers if caches.get(each.id)}

    def total(self, name: str) -> int:
        return sum(self.counters(name).values())

    def leader(self) -> Server:
        def find() -> Server | None:
            leader = self.status()["cluster"]["leader"]
            return next((master for master in self.masters if master.id == leader), None)

        return wait_until(find, "a leader")

    def let_map_spread(self) -> None:
        """Servers and mounts ask for the map twice a second."""
        time.sleep(1.5)

    def wait_for_state(self, worker: Server, state: str, timeout: float = 60) -> None:
        wait_until(lambda: worker.report()["state"] == state, f"{worker} to be {state}", timeout)

    def wait_for_status(
        self, holds: Callable[[dict[str, Any]], object], what: str, timeout: float = 60
    ) -> None:
        """Waits through failures of `status`, which has them while masters are being replaced."""

        def look() -> object:
            done = self.run("status", "--json", check=False)
            return done.returncode == 0 and holds(json.loads(done.stdout))

        wait_until(look, what, timeout, poll=0.25)

    def wait_for_copies(self, since_ns: int = 0, timeout: float = 90) -> None:
        """Waits for a repair that began after that time, or now, to find no stripe short."""
        since_ns = since_ns or time.time_ns()

        def repaired(status: dict[str, Any]) -> bool:
            cluster = status["cluster"]
            return cluster["repaired_ns"] > since_ns and cluster["stripes_short_of_copies"] == 0

        self.wait_for_status(repaired, "every dirty stripe to have its copies", timeout)

    # After the test.

    @property
    def services(self) -> list[Service]:
        members = [member for etcd in self.etcds for member in etcd.members]
        return [*self.servers, *self._others, *members]

    def logs(self) -> dict[str, str]:
        """The end of every process's log, by name."""
        tails = {service.name: service.log_tail() for service in self.services}
        return tails | {str(mount): mount.log_tail() for mount in self.mounts}

    def casualties(self) -> dict[str, str]:
        """The same, for the processes that ended or hung by themselves."""
        names = [service.name for service in self.services if service.crashed]
        names += [str(m) for m in self.mounts if m.hung or (m.pid and not m.running)]
        return {name: log for name, log in self.logs().items() if name in names}


def etcd_login(etcd: Etcd) -> dict[str, object]:
    """The flags with which a master gets into `etcd`."""
    if not etcd.secure:
        return {}
    return {
        "--etcd-ca": etcd.ca_file,
        "--etcd-cert": etcd.certificate_file,
        "--etcd-key": etcd.key_file,
        "--etcd-user": USER,
        "--etcd-password-file": etcd.password_file,
    }


def _with_defaults(flags: Sequence[object], defaults: Mapping[str, object]) -> list[object]:
    missing = [word for pair in defaults.items() if pair[0] not in flags for word in pair]
    return [*flags, *missing]
