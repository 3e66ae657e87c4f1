"""Writers and readers on four nodes while servers are killed, paused, cut off and wiped.

PCACHE_CHAOS_SEED and PCACHE_CHAOS_FAULTS choose the run; see docs/development.md. A seed fixes the
faults and what each workload tries, but not how they interleave.
"""

import os
import shutil
from pathlib import Path

import pytest

from support.chaos import faults
from support.chaos.checker import Rule
from support.chaos.trial import SIZES, Trial

SEED = int(os.environ.get("PCACHE_CHAOS_SEED", "1"))
FAULTS = int(os.environ.get("PCACHE_CHAOS_FAULTS", len(faults.KINDS)))
EVIDENCE = Path(__file__).resolve().parents[2] / "build" / f"chaos-{SEED}"
VIOLATIONS_SHOWN = 20


def keep_evidence(cluster):
    shutil.rmtree(EVIDENCE, ignore_errors=True)
    shutil.copytree(cluster.home / "history", EVIDENCE / "history")
    for service in cluster.services:
        (EVIDENCE / f"{service.name}.log").write_text(service.log())
    for number, mount in enumerate(cluster.mounts):
        (EVIDENCE / f"mount{number}.log").write_text(mount.log())
    print(f"the history and the whole logs are in {EVIDENCE}")


@pytest.mark.alone
@pytest.mark.timeout(600 + 10 * FAULTS)
def test_the_promises_hold_through_every_kind_of_fault(new_cluster, bucket, proxy):
    print(f"seed {SEED}")
    cluster = new_cluster(namespaces=True)
    trial = Trial(cluster, bucket, proxy, patience=120 + FAULTS)
    trial.start()
    try:
        violations = trial.run(SEED, faults.plan(SEED, FAULTS, SIZES))
        shown = "\n".join(f"{rule}: {text}" for rule, text in violations[:VIOLATIONS_SHOWN])
        assert not violations, f"{len(violations)} violations:\n{shown}"
    except BaseException:
        keep_evidence(cluster)
        raise


def test_the_checker_catches_a_cluster_that_keeps_one_copy(new_cluster, bucket, proxy):
    trial = Trial(new_cluster(namespaces=True), bucket, proxy, patience=10)
    trial.start(copies=1, upload_delay="1h")
    trial.create(0, "only-copy", 100_000)
    wipe = faults.Fault("wipe worker", (("worker", 0),), seconds=0, rest=0, origin="full")
    violations = trial.run(SEED, [wipe])
    # By the history alone, and not only because PCache owns up.
    assert any(rule == Rule.LOST and "of only-copy on node" in text for rule, text in violations)
