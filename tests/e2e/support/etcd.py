"""Real etcd members."""

import base64
import http.client
import json
import os
import platform
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .netns import Host, Loopback, Namespaces
from .service import Service

USER = "root"
PASSWORD = "etcd-test-password"


class EtcdMember(Service):
    def __init__(self, etcd: "Etcd", host: Host, ports: tuple[int, int]) -> None:
        super().__init__(host.name, host, etcd.home / host.name, etcd.env)
        self.address = f"{host.address}:{ports[0]}"
        self.peer_url = f"http://{host.address}:{ports[1]}"
        self.url = f"{'https' if etcd.secure else 'http'}://{self.address}"
        self._etcd = etcd

    def command(self) -> Sequence[object]:
        peers = ",".join(f"{member.name}={member.peer_url}" for member in self._etcd.members)
        return [
            "etcd",
            f"--name={self.name}",
            f"--data-dir={self.home / 'data'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            f"--initial-cluster={peers}",
            "--pre-vote",
            "--snapshot-count=10000",
            "--logger=zap",
            "--log-level=error",
            *self._etcd.flags,
        ]

    def ready(self) -> bool:
        return self._etcd.ctl("get", "ready", member=self, check=False).returncode == 0


class Etcd:
    """One etcd cluster, with a host for each member. The caller starts it.

    A `secure` one wants TLS, a client certificate and a password: see the `*_file` members.
    """

    def __init__(
        self,
        home: Path,
        network: Loopback | Namespaces,
        size: int = 1,
        secure: bool = False,
        quota_bytes: int | None = None,
    ) -> None:
        if not (shutil.which("etcd") and shutil.which("etcdctl")):
            raise RuntimeError("etcd or etcdctl is not on PATH: use scripts/test")
        self.home = home
        self.secure = secure
        self.env = {"PATH": os.environ["PATH"]}
        if platform.machine() == "aarch64":
            self.env["ETCD_UNSUPPORTED_ARCH"] = "arm64"
        self.flags = [f"--quota-backend-bytes={quota_bytes}"] if quota_bytes else []
        self._switch = network.switch
        self._login: list[str] = []
        ports = network.new_port(), network.new_port()
        hosts = [network.add_host(f"{home.name}-{number}") for number in range(size)]
        self.members = [EtcdMember(self, host, ports) for host in hosts]
        self.url = "etcd://" + ",".join(member.address for member in self.members)
        if secure:
            self._make_secrets()

    def start(self) -> None:
        for member in self.members:
            member.launch()
        for member in self.members:
            member.wait_until_ready()
        if self.secure:
            self.ctl("user", "add", f"{USER}:{PASSWORD}")
            self.ctl("auth", "enable")
            self._login.append(f"--user={USER}:{PASSWORD}")

    def close(self) -> None:
        for member in self.members:
            member.kill()

    def ctl(
        self, *args: object, member: EtcdMember | None = None, check: bool = True
    ) -> subprocess.CompletedProcess:
        """Runs etcdctl, against one member or all."""
        urls = ",".join(each.url for each in ([member] if member else self.members))
        command = ["etcdctl", f"--endpoints={urls}", "--command-timeout=5s", *self._login, *args]
        done = subprocess.run(
            [*self._switch.launcher, *map(str, command)],
            env=self.env,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        assert done.returncode == 0 or not check, f"etcdctl {args}: {done.stderr}"
        return done

    def delete(self, keys: Sequence[bytes]) -> None:
        """Over HTTP, since etcdctl cannot be given a zero byte."""
        connection = http.client.HTTPConnection(self.members[0].address, timeout=10)
        for key in keys:
            body = json.dumps({"key": base64.b64encode(key).decode()})
            connection.request("POST", "/v3/kv/deleterange", body)
            assert json.load(connection.getresponse())["deleted"] == "1"
        connection.close()

    def key_count(self) -> int:
        reply = self.ctl("get", "", "--prefix", "--keys-only", "--limit=1", "--write-out=json")
        return json.loads(reply.stdout).get("count", 0)

    def leader(self) -> EtcdMember:
        for member in self.members:
            if member.running:
                reply = self.ctl("endpoint", "status", "--write-out=json", member=member)
                status = json.loads(reply.stdout)[0]["Status"]
                if status.get("leader") == status["header"]["member_id"]:
                    return member
        raise AssertionError("etcd has no leader")

    def _make_secrets(self) -> None:
        # One self-signed certificate is the authority, and serves both the members and clients.
        self.ca_file = self.certificate_file = self.home / "certificate.pem"
        self.key_file = self.home / "key.pem"
        self.password_file = self.home / "password"
        self.password_file.write_text(PASSWORD + "\n")
        self.password_file.chmod(0o600)
        names = ",".join(f"IP:{member.host.address}" for member in self.members)
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        self._switch.run(
            *request.split(),
            *("-subj", "/CN=nobody", "-addext", f"subjectAltName={names},IP:127.0.0.1"),
            *("-keyout", self.key_file, "-out", self.certificate_file),
        )
        self.flags += [
            f"--cert-file={self.certificate_file}",
            f"--key-file={self.key_file}",
            f"--trusted-ca-file={self.ca_file}",
            "--client-cert-auth",
        ]
        self._login = [
            f"--cacert={self.ca_file}",
            f"--cert={self.certificate_file}",
            f"--key={self.key_file}",
        ]
