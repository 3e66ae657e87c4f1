"""The Helm chart, against a real API server, with its pods as local processes."""

import contextlib
import hashlib
import json
import subprocess

import pytest
import yaml

from support import MIB, read_afresh, wait_until
from support.csi import INLINE, Client
from support.datasets import samples, under
from support.kubernetes import CHART, ApiServer, Kubelets
from support.pods import run_in_pod, writer_of

IMAGES = samples(40, size=100_000)
EXAMPLES = CHART.parents[1] / "kubernetes"
SMALL = {"memory": "256Mi"}


@pytest.fixture
def cleanup(new_cluster):
    with contextlib.ExitStack() as stack:
        yield stack


def helm_template(values):
    command = ["helm", "template", "pcache", CHART, "--values=-"]
    return subprocess.run(
        command, input=json.dumps(values), capture_output=True, text=True, check=False
    )


def test_the_api_server_accepts_the_chart_and_the_examples(new_cluster):
    api = ApiServer(new_cluster(namespaces=True))
    api.install({})
    secret = api.get("secret", "pcache-secret")["data"]
    api.helm(
        "upgrade", {"worker": {"disks": ["/mnt/a b", "/nvme1"], "cacheSize": "3Ti"}, "tls": True}
    )
    assert api.get("secret", "pcache-secret")["data"] == secret
    for example in EXAMPLES.iterdir():
        api.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", example)

    for values, *flags in [
        ({}, "--values", CHART / "values-ha.yaml"),
        (
            {
                "secrets": {"cluster": "mine", "origins": "aws"},
                "image": {"pullSecrets": ["registry"]},
                "master": {"replicas": 2},
                "etcd": {"endpoints": ["a:2379", "b:2379"], "tlsSecret": "etcd"},
                "gateway": {"replicas": 1, "tlsSecret": "tls"},
                "csi": {"labelNodes": False},
                "nodes": {"selector": {"gpu": "yes"}},
                "serviceMonitor": {"enabled": True},
            },
        ),
    ]:
        api.run("helm", "uninstall", "pcache")
        api.kubectl("delete", "secret", "pcache-secret")
        api.install(values, *flags)
    assert api.get("servicemonitor", "pcache")["spec"]["endpoints"] == [{"port": "http"}]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"workers": {}}, "workers"),
        ({"worker": {"memory": "2G"}}, "memory"),
        ({"worker": {"memory": "64Mi"}}, "memory"),
        ({"worker": {"disks": ["nvme"]}}, "disks"),
        ({"master": {"replicas": 0}}, "replicas"),
        ({"master": {"replicas": 2}}, "needs etcd"),
        ({"etcd": {"replicas": 2}}, "replicas"),
        ({"etcd": {"replicas": 3, "endpoints": ["a:2379"]}}, "not both"),
        ({"links": [{"path": "/data"}]}, "url"),
        ({"links": [{"path": "/a/../b", "url": "s3://b"}]}, "path"),
        ({"storageClasses": [{"name": "Fast!", "path": "/data"}]}, "name"),
    ],
    ids=str,
)
def test_bad_values_are_refused(values, complaint):
    done = helm_template(values)
    assert done.returncode != 0
    assert complaint in done.stderr


def test_a_value_stays_text():
    path = '/a: "b" $(PCACHE_SECRET) #c'
    rendered = yaml.safe_load_all(helm_template({"warmups": [{"paths": [path]}]}).stdout)
    (job,) = (each for each in rendered if each and each["kind"] == "Job")
    command = job["spec"]["template"]["spec"]["containers"][0]["command"]
    assert command[-1] == "pcache://" + path.replace("$", "$$")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("available", [False, True], ids=["default", "highly available"])
def test_the_rendered_pods_do_the_main_job(new_cluster, cleanup, bucket, binary, env, available):
    cluster = new_cluster(namespaces=True)
    api = ApiServer(cluster)
    bucket.put_many(under("images", IMAGES))
    literals = [
        f"--from-literal={name}={value}" for name, value in env.items() if name.startswith("AWS_")
    ]
    api.kubectl("create", "secret", "generic", "origins", *literals)
    link = {
        "path": "/data",
        "url": bucket.url,
        "flags": ["--endpoint", cluster.reach(bucket.endpoint)],
    }
    values = {
        "secrets": {"origins": "origins"},
        "links": [link],
        "storageClasses": [{"name": "pcache", "path": "/data/volumes"}],
        "warmups": [{"paths": ["/data/images"], "everywhere": True}],
        "worker": SMALL | {"cacheSize": "1Gi", "disks": ["/nvme"] if available else []},
    }
    api.install(values, *(["--values", CHART / "values-ha.yaml"] if available else []))
    kubelets = Kubelets(cluster, api, 2, cleanup)
    kubelets.start("etcd")
    kubelets.start("master", "worker", "csi-controller")
    kubelets.start("mount", "csi-node", "gateway")
    for job in ("link", "link", "warm"):
        kubelets.finish(job)

    masters = [pod.main for pod in kubelets.pods["master"]]

    def pcache(*args):
        return masters[-1].exec("pcache", *args, "--cluster", "127.0.0.1").stdout

    pcache("dataset", "create", "images", "pcache:///data/images")
    pcache("evict", "pcache:///.datasets/images")
    node = kubelets.nodes[0]
    controller = Client(kubelets.pods["csi-controller"][0].volume("socket") / "csi.sock")
    claim = controller.create("pvc-1", 500 * MIB, api.get("storageclass", "pcache")["parameters"])
    key = pcache("key", "add", "vision", "--path", "/data/images")
    volumes = {
        "/images": node.publish(
            "images", "csi-1", INLINE | {"dataset": "images", "pin": "true"}, key=key
        ),
        "/out": node.publish("out", claim),
        "/etc/hosts": kubelets.hosts_file,
    }
    kubelets.wait_for_label(node, "dataset.pcache.io/images", "v1")

    host = cluster.network.add_host("train")

    def in_pod(*command):
        return run_in_pod(cluster.home / "train", binary, host, volumes, *command).stdout

    in_pod("pcache", "warm", "/images")
    digest = hashlib.sha256(b"".join(IMAGES[name] for name in sorted(IMAGES))).hexdigest()
    assert json.loads(
        in_pod("pcache", "run", "--", "python", "/programs/pod_job.py", "images")
    ) == {
        "posix": digest,
        "sdk": digest,
        "reference": "images@v1",
        "mapped": True,
        "preloaded": True,
        "restored": True,
        "copies_sent": 1,  # Of two; the other went to this node's worker by its socket.
    }

    with writer_of(volumes["/out"] / "open") as write:
        for component in ("mount", "csi-node", "worker"):
            container = kubelets.pods[component][0].main
            write(component.encode())
            assert container.stop() == 0
            container.start()
        if available:
            leader = json.loads(pcache("status", "--json"))["cluster"]["leader"]
            (leading,) = (master for master in masters if f"master {leader} on" in master.log())
            leading.run_hook()
            assert json.loads(pcache("status", "--json"))["cluster"]["leader"] not in ("", leader)
            assert leading.stop() == 0
            masters.remove(leading)
        else:
            masters[0].run_hook()
    assert read_afresh(volumes["/out"] / "open") == b"mountcsi-nodeworker"
    assert in_pod("pcache", "checkpoint", "latest", "/out") == "/out/step-1\n"

    for name, volume in (("images", "csi-1"), ("out", claim)):
        node.csi.unpublish(volume, f"/var/lib/kubelet/pods/{name}/mount".encode())
        assert not volumes[f"/{name}"].exists()
    wait_until(
        lambda: bucket.get("volumes/pvc-1/step-1/.metadata"), "the checkpoint to be persisted"
    )
    assert bucket.get("volumes/pvc-1/log") == b"by POSIX"
    pcache("evict", "pcache:///.datasets/images")
    pcache("dataset", "rm", "images@v1")
    kubelets.wait_for_label(node, "dataset.pcache.io/images", None)

    if available:
        worker = kubelets.pods["worker"][0]
        worker.main.stop()
        (node.root / "nvme/storage-pcache").rename(node.root / "unmounted")
        with pytest.raises(AssertionError, match="mount its disk"):
            worker.initialise()
