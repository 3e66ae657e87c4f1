"""How long the CSI driver takes to give a pod a volume, on a node that is already mounted."""

import statistics
import time
from contextlib import closing

from bench.cluster_trials import ClusterTrial, Figures, Rig
from bench.systems import PCACHE
from tests.e2e.support.csi import Driver

VOLUMES = 50


def publishing(rig: Rig) -> Figures:
    with rig.cluster(workers=1) as cluster:
        (cluster.home / "origin").mkdir()
        cluster.link("/data", cluster.home / "origin")
        with closing(Driver(cluster)) as driver:
            key = cluster.add_key("team", "/data").file.read_text()
            waits = []
            for number in range(VOLUMES):
                volume = driver.client.create(f"pvc-{number}", 1 << 30, {"path": "/data/volumes"})
                began = time.perf_counter()
                driver.publish(volume, key=key)
                waits.append((time.perf_counter() - began) * 1000)
    yield "publish", PCACHE, statistics.median(waits)
    yield "publish-slowest", PCACHE, max(waits)


VOLUME_TRIALS = {"publish": ClusterTrial(publishing)}
