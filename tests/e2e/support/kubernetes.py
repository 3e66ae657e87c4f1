"""A real kube-apiserver, and a stand-in for the kubelets that runs its pods as local processes."""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .cluster import Cluster
from .csi import Client
from .netns import Host
from .pods import IMAGE_ENV, container_command
from .service import Service
from .waiting import wait_until
from .watchdog import kill_family

CHART = Path(__file__).resolve().parents[3] / "deploy/helm/pcache"
NAMESPACE = "storage"
_SERVICE_MONITORS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "scope": "Namespaced",
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


class ApiServer(Service):
    """On the switch of a cluster that has namespaces. Nothing acts on what it stores."""

    def __init__(self, cluster: Cluster) -> None:
        if not all(map(shutil.which, ("kube-apiserver", "kubectl", "helm"))):
            raise RuntimeError("kube-apiserver, kubectl or helm is not on PATH: use scripts/test")
        home = cluster.home / "api"
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": str(home / "config")}
        super().__init__("kube-apiserver", cluster.network.switch, home, env)
        self.port = cluster.network.new_port()
        self.certificate = home / "apiserver.crt"
        self._etcd = cluster.add_etcd()
        token = secrets.token_hex()
        (home / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        self.host.run("openssl", "genrsa", "-out", home / "accounts.key", 2048)
        server = {
            "server": f"https://{self.host.address}:{self.port}",
            "certificate-authority": str(self.certificate),
        }
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [
                {
                    "name": "test",
                    "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE},
                }
            ],
            "current-context": "test",
        }
        (home / "config").write_text(json.dumps(config))
        cluster.adopt(self)
        self.launch()
        self.wait_until_ready(120)
        self.kubectl("create", "namespace", NAMESPACE)
        self.kubectl("create", "serviceaccount", "default")
        self.create(_SERVICE_MONITORS)

    def command(self) -> Sequence[object]:
        flags = {
            "etcd-servers": self._etcd.members[0].url,
            "bind-address": self.host.address,
            "advertise-address": self.host.address,
            "secure-port": self.port,
            "cert-dir": self.home,
            "token-auth-file": self.home / "tokens",
            "authorization-mode": "RBAC",
            "allow-privileged": "true",
            "disable-admission-plugins": "ResourceQuota",  # No controller counts for it.
            "service-cluster-ip-range": "10.96.0.0/16",
            "service-account-issuer": "test",
            "service-account-key-file": self.home / "accounts.key",
            "service-account-signing-key-file": self.home / "accounts.key",
        }
        return ["kube-apiserver", *(f"--{name}={value}" for name, value in flags.items())]

    def ready(self) -> bool:
        return self.run("kubectl", "get", "--raw=/readyz", check=False).returncode == 0

    def run(
        self, *command: object, check: bool = True, stdin: str = ""
    ) -> subprocess.CompletedProcess:
        words = [*self.host.launcher, *map(str, command)]
        done = subprocess.run(
            words, env=self.env, input=stdin, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def kubectl(self, *args: object, stdin: str = "") -> str:
        return self.run("kubectl", *args, stdin=stdin).stdout

    def get(self, *args: object) -> Any:
        return json.loads(self.kubectl("get", *args, "--output=json"))

    def create(self, resource: Mapping[str, Any], *flags: str) -> Any:
        """Returns it with its defaults."""
        return json.loads(
            self.kubectl("create", "-f-", "--output=json", *flags, stdin=json.dumps(resource))
        )

    def install(self, values: Mapping[str, Any], *flags: object) -> None:
        """`helm install`, which by itself would pass a field that the API lacks."""
        rendered = self.helm("template", values, *flags)
        self.kubectl("create", "--dry-run=server", "--validate=strict", "-f-", stdin=rendered)
        self.helm("install", values, *flags)

    def helm(self, verb: str, values: Mapping[str, Any], *flags: object) -> str:
        words = [verb, "pcache", CHART, *flags, "--values=-"]
        return self.run("helm", *words, stdin=json.dumps(values)).stdout


class Node:
    """Its files are under `root`, which is a shared mount, as a node's root is."""

    def __init__(self, host: Host, root: Path, cleanup: contextlib.ExitStack) -> None:
        self.host = host
        self.root = root
        for name in ("var/lib/kubelet/pods", "var/lib/kubelet/plugins_registry", "nvme"):
            (root / name).mkdir(parents=True)
        subprocess.run(
            ["mount", "--bind", "--make-private", "--make-shared", root, root], check=True
        )
        cleanup.callback(subprocess.run, ["umount", "--lazy", root], check=True)
        socket = root / "csi"  # The whole path would be too long for a socket.
        socket.symlink_to("var/lib/kubelet/plugins/csi.pcache.io")
        self.csi = Client(socket / "csi.sock")

    def publish(self, name: str, volume: str, *args: Any, **options: Any) -> Path:
        target = Path("/var/lib/kubelet/pods", name, "mount")
        here = self.root / target.relative_to("/")
        here.parent.mkdir()
        self.csi.publish(volume, target, *args, **options)
        return here


class Container(Service):
    """With the command, variables, user, volumes and probes that the API server holds."""

    def __init__(self, pod: "Pod", spec: Mapping[str, Any]) -> None:
        name = f"{pod.name}-{spec['name']}"
        super().__init__(name, pod.host, pod.home / spec["name"], {})
        self.pod = pod
        self.spec = spec

    def command(self, words: Sequence[str] = ()) -> Sequence[object]:
        env, security = self.pod.variables(self.spec), self.spec["securityContext"]

        def expand(word: str) -> str:
            return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", word)

        mounts = [
            [
                self.pod.volume(each["name"]) / each.get("subPath", ""),
                each["mountPath"],
                each.get("mountPropagation", "None"),
                each.get("readOnly", False),
            ]
            for each in self.spec.get("volumeMounts", [])
        ]
        mounts += [
            [self.pod.kubelets.hosts_file, "/etc/hosts"],
            [Path(shutil.which("etcd")).resolve(), "/tools/etcd"],
        ]
        return container_command(
            self.home,
            self.pod.kubelets.cluster.binary,
            mounts,
            command=words
            or [expand(word) for word in self.spec["command"] + self.spec.get("args", [])],
            env=env | {"PATH": f"{IMAGE_ENV['PATH']}:/tools"},
            user=security["runAsUser"],
            read_only=security.get("readOnlyRootFilesystem"),
            host_pid=self.pod.spec.get("hostPID"),
        )

    def ready(self) -> bool:
        ports = {port["name"]: port["containerPort"] for port in self.spec["ports"]}
        for kind in ("startupProbe", "livenessProbe", "readinessProbe"):
            if probe := self.spec.get(kind, {}).get("httpGet"):
                with self.pod.node.host.socket() as connection:
                    if connection.connect_ex((self.host.address, ports[probe["port"]])):
                        return False
                    connection.settimeout(30)
                    head = f"GET {probe['path']} HTTP/1.1\r\nHost: pod\r\n\r\n"
                    connection.sendall(head.encode())
                    if not connection.recv(100).startswith(b"HTTP/1.1 200"):
                        return False
        return True

    def exec(self, *words: object, check: bool = True) -> subprocess.CompletedProcess:
        command = [*self.host.launcher, *self.command(list(map(str, words)))]
        done = subprocess.run(command, capture_output=True, text=True, timeout=90, check=False)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def run_hook(self) -> None:
        self.exec(*self.spec["lifecycle"]["preStop"]["exec"]["command"])

    def kill(self) -> None:
        if self.running:
            pidfd = os.pidfd_open(self.pid)
            kill_family(pidfd, self.pid)
            os.close(pidfd)
        super().kill()


class Pod:
    def __init__(
        self, kubelets: "Kubelets", name: str, template: Mapping[str, Any], node: Node
    ) -> None:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": template}
        self.spec = kubelets.api.create(pod, "--dry-run=server")["spec"]
        self.kubelets = kubelets
        self.name = name
        self.node = node
        self.home = kubelets.cluster.home / name
        self.host = (
            node.host if self.spec.get("hostNetwork") else kubelets.cluster.network.add_host(name)
        )
        # The rest are Kubernetes's own sidecars, whose part the tests play.
        self.main = Container(self, self.spec["containers"][0])
        self._volumes: dict[str, Path] = {}
        self._secrets: dict[str, dict[str, str]] = {}
        kubelets.cluster.adopt(self.main)

    def initialise(self) -> None:
        for volume in self.spec.get("volumes", []):
            self.volume(volume["name"])
        for spec in self.spec.get("initContainers", []):
            container = Container(self, spec)
            container.launch()
            assert container.wait_for_exit() == 0, container.log()

    def variables(self, container: Mapping[str, Any]) -> dict[str, str]:
        api = self.kubelets.api
        env = {
            "KUBERNETES_SERVICE_HOST": api.host.address,
            "KUBERNETES_SERVICE_PORT": str(api.port),
        }
        fields = {
            "metadata.name": self.name,
            "spec.nodeName": self.node.host.name,
            "status.hostIP": self.node.host.address,
        }
        for source in container.get("envFrom", []):
            env |= self._secret(source["secretRef"]["name"])
        for each in container.get("env", []):
            if secret := each.get("valueFrom", {}).get("secretKeyRef"):
                env[each["name"]] = self._secret(secret["name"])[secret["key"]]
            else:
                env[each["name"]] = (
                    each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
                )
        return env

    def volume(self, name: str) -> Path:
        if name not in self._volumes:
            self._volumes[name] = self._make_volume(
                next(v for v in self.spec["volumes"] if v["name"] == name)
            )
        return self._volumes[name]

    def _make_volume(self, volume: Mapping[str, Any]) -> Path:
        if on_host := volume.get("hostPath"):
            path = self.node.root / on_host["path"].lstrip("/")
            if on_host["type"] == "DirectoryOrCreate":
                path.mkdir(parents=True, exist_ok=True)
            return path
        path = self.home / f"v-{volume['name'][:6]}"
        path.mkdir()
        if "projected" in volume:
            (path / "token").write_text(
                self.kubelets.api.kubectl("create", "token", self.spec["serviceAccountName"])
            )
            shutil.copy(self.kubelets.api.certificate, path / "ca.crt")
        elif "emptyDir" in volume:
            path.chmod(0o777)
        else:
            os.chown(path, 0, self.spec["securityContext"]["fsGroup"])
            path.chmod(0o2775)
        return path

    def _secret(self, name: str) -> dict[str, str]:
        if name not in self._secrets:
            data = self.kubelets.api.get("secret", name)["data"]
            self._secrets[name] = {key: b64decode(value).decode() for key, value in data.items()}
        return self._secrets[name]


class Kubelets:
    """Makes the pods of every workload that the API server has, on `node_count` nodes."""

    def __init__(
        self, cluster: Cluster, api: ApiServer, node_count: int, cleanup: contextlib.ExitStack
    ) -> None:
        self.cluster = cluster
        self.api = api
        self.hosts_file = cluster.home / "hosts"
        self.hosts_file.write_text("127.0.0.1 localhost\n")
        names = [f"node{number}" for number in range(node_count)]
        self.nodes = [
            Node(cluster.network.add_host(name), cluster.home / name, cleanup) for name in names
        ]
        for name in names:
            api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
        self.pods: dict[str, list[Pod]] = {}  # By component.
        for workload in api.get("statefulsets,daemonsets,deployments,jobs")["items"]:
            component = workload["spec"]["template"]["metadata"]["labels"][
                "app.kubernetes.io/component"
            ]
            self.pods.setdefault(component, []).extend(self._pods_of(workload))
        cleanup.callback(self._kill)

    def start(self, *components: str) -> None:
        pods = [pod for component in components for pod in self.pods.get(component, [])]
        for pod in pods:
            pod.initialise()
            pod.main.launch()
        for pod in pods:
            pod.main.wait_until_ready(90)

    def finish(self, component: str) -> None:
        for pod in self.pods[component]:
            pod.main.launch()
            assert pod.main.wait_for_exit() == 0, pod.main.log()

    def wait_for_label(self, node: Node, name: str, value: str | None) -> None:
        def label() -> str | None:
            return self.api.get("node", node.host.name)["metadata"].get("labels", {}).get(name)

        wait_until(lambda: label() == value, f"{name} to be {value}", timeout=90, poll=1)

    def _pods_of(self, workload: Mapping[str, Any]) -> Iterator[Pod]:
        name, spec = workload["metadata"]["name"], workload["spec"]
        template = spec["template"]["spec"]
        for claim in spec.get("volumeClaimTemplates", []):
            volume = claim["metadata"]["name"]
            template.setdefault("volumes", []).append(
                {"name": volume, "persistentVolumeClaim": {"claimName": volume}}
            )
        count = len(self.nodes) if workload["kind"] == "DaemonSet" else spec.get("replicas", 1)
        for number in range(count):
            pod = Pod(self, f"{name}-{number}", template, self.nodes[number % len(self.nodes)])
            if service := spec.get("serviceName"):
                assert self.api.get("service", service)["spec"]["clusterIP"] == "None"
                with self.hosts_file.open("a") as hosts:
                    hosts.write(f"{pod.host.address} {pod.name}.{service}.{NAMESPACE}.svc\n")
            yield pod

    def _kill(self) -> None:
        for pods in self.pods.values():
            for pod in pods:
                pod.main.kill()
