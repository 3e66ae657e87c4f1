"""Measures PCache beside the local disk and other mounts of the same bucket, or a cluster."""

import argparse
import dataclasses
import datetime
import json
import os
import platform
import re
import shlex
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from bench import chart, report
from bench.checkpoint_trials import CHECKPOINT_TRIALS
from bench.cluster_trials import CLUSTER_TRIALS, Rig
from bench.data import FULL, GIB, QUICK, Data
from bench.dataset_trials import DATASET_TRIALS
from bench.disk_trials import DISK_TRIALS
from bench.gateway_trials import GATEWAY_TRIALS
from bench.java_trials import JAVA_TRIALS
from bench.manifest_trials import MANIFEST_TRIALS
from bench.origin import Origin, start_origin, use_own_credentials_only
from bench.results import LABELS, Results
from bench.rows import (
    CHECKPOINTS,
    CLUSTER,
    CLUSTER_ROWS,
    DATASETS,
    DISKS,
    GATEWAY,
    JAVA,
    MANIFESTS,
    MILLION,
    ONE_NODE,
    ROWS,
    SERVING,
    SOAK,
    SYNC,
    TRAINING,
    VOLUMES,
    WATCHING,
)
from bench.seaweedfs import SeaweedFs
from bench.serving_trials import SERVING_TRIALS
from bench.soak_trial import SOAK_TRIALS
from bench.sync_trials import SYNC_TRIALS
from bench.systems import (
    BINARIES,
    EXT4,
    PCACHE,
    SEAWEEDFS,
    LocalDisk,
    PCache,
    Rclone,
    S3fs,
    System,
    release,
    tool,
)
from bench.trials import TRIALS, Trial
from bench.volume_trial import VOLUME_TRIALS
from bench.watching_trials import WATCHING_TRIALS

ROOT = Path(__file__).resolve().parents[1]
# Where docs/performance.md has each row.
PLACES = {
    "table": ONE_NODE,
    "datasets": DATASETS,
    "manifests": MANIFESTS,
    "disks": DISKS,
    "training": TRAINING,
    "checkpoints": CHECKPOINTS,
    "serving": SERVING,
    "gateway": GATEWAY,
    "java": JAVA,
    "sync": SYNC,
    "watching": WATCHING,
    "soak": SOAK,
    "volumes": VOLUMES,
    "cluster": CLUSTER,
    "million": [MILLION],
}
# What each of those flags measures, instead of one node's rows.
RUNS = {
    "core": [*ONE_NODE, *DATASETS, *MANIFESTS, *TRAINING, *CLUSTER],
    "datasets": [*DATASETS, *MANIFESTS, *TRAINING],
    "checkpoints": CHECKPOINTS,
    "cluster": CLUSTER,
    "serving": SERVING,
    "gateway": GATEWAY,
    "java": JAVA,
    "sync": SYNC,
    "watching": WATCHING,
    "soak": SOAK,
    "volumes": VOLUMES,
    "disks": DISKS,
}
ON_A_CLUSTER = CLUSTER_TRIALS | SERVING_TRIALS | GATEWAY_TRIALS | JAVA_TRIALS | SYNC_TRIALS
ON_A_CLUSTER |= WATCHING_TRIALS | SOAK_TRIALS | VOLUME_TRIALS | DISK_TRIALS
# The program that each of those runs is compared with, and the command that gives its version.
COMPARED_WITH = {
    "core": ("etcd", "etcdctl", "version"),
    "cluster": ("etcd", "etcdctl", "version"),
    "serving": ("Redis", "redis-server", "--version"),
    "gateway": ("MinIO", "minio", "--version"),
    "java": ("Java", "java", "--version"),
    "sync": ("rclone", "rclone", "--version"),
    "watching": ("Python", "python", "--version"),
    "volumes": ("Python", "python", "--version"),
    "disks": ("fio", "fio", "--version"),
    "soak": ("MinIO", "minio", "--version"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=ROWS, metavar="ROW", help=f"of: {', '.join(ROWS)}")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--core", action="store_true", help="add the rows of --datasets and --cluster")
    instead("--datasets", action="store_true", help="measure the dataset and MLPerf-shaped rows")
    instead("--checkpoints", action="store_true", help="measure distributed checkpoints")
    instead("--cluster", action="store_true", help="measure a cluster's rows")
    instead("--disks", action="store_true", help="measure a cache that is larger than memory")
    instead("--serving", action="store_true", help="measure subscribers and the KV cache")
    instead("--gateway", action="store_true", help="measure the S3 gateway")
    instead("--java", action="store_true", help="measure the Java SDK")
    instead("--sync", action="store_true", help="measure pcache sync")
    instead("--watching", action="store_true", help="measure metrics, tracing and takeovers")
    instead("--soak", action="store_true", help="look for leaks during 20 minutes of mixed work")
    instead("--volumes", action="store_true", help="measure the CSI driver")
    add("--accelerators", action="store_true", help="add the MLPerf-shaped rows")
    add("--systems", nargs="+", choices=LABELS, metavar="SYSTEM", help=f"of: {', '.join(LABELS)}")
    add("--rounds", type=int, help="how many measurements a median is of (default 3)")
    add("--quick", action="store_true", help="tiny sizes and one round, to test the benchmark")
    add("--work", type=Path, default=Path("/var/tmp"), help="the disk to use (default /var/tmp)")
    add("--out", type=Path, default=ROOT / "build/bench", help="for results (default build/bench)")
    add("--load", type=Path, metavar="JSON", help="report an earlier run instead of measuring")
    add("--publish", action="store_true", help="also put the results in docs/performance.md")
    args = parser.parse_args()
    if args.rounds is None:
        args.rounds = 1 if args.quick else 3
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if args.publish and args.quick:
        parser.error("a quick run is not worth publishing")
    if not args.work.is_dir():
        parser.error(f"--work {args.work} is not a directory")
    args.run = next((name for name in RUNS if getattr(args, name)), "")
    usual = RUNS.get(args.run, ONE_NODE)
    args.cluster = args.run in COMPARED_WITH and not args.core
    args.only = args.only or [row.name for row in usual]
    args.only += [row.name for row in TRAINING if args.accelerators]
    misfits = [row for row in args.only if (row in CLUSTER_ROWS) != args.cluster]
    if misfits and not args.core:
        parser.error(f"{misfits[0]} is measured {'without' if args.cluster else 'with'} --cluster")
    if args.cluster and args.systems:
        parser.error("--systems is for one node's rows")
    args.systems = args.systems or [s for s in LABELS if s != SEAWEEDFS or shutil.which("weed")]
    return args


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB of memory and Linux {platform.release().partition('-')[0]}, "
        f"{'as' if os.geteuid() == 0 else 'not as'} root"
    )


def all_systems(origin: Origin, work: Path, binary: Path) -> list[System]:
    return [
        LocalDisk(origin, work),
        PCache(origin, work, binary, passthrough=True),
        PCache(origin, work, binary, passthrough=False),
        Rclone(origin, work),
        S3fs(origin, work),
        SeaweedFs(origin, work),
    ]


def run_trial(trial: Trial, system: System, data: Data, rows: list[str], results: Results) -> None:
    start = time.perf_counter()
    figures = {}
    try:
        for row, value, *door in trial.run(system, data):
            figures[row] = report.figure(value)
            if row in rows:
                results.add(row, system.name, value)
                if door:
                    results.doors[row] = door[0]
    except Exception as error:  # One system's failure is a result, and the others still run.
        traceback.print_exc()
        results.failures.append(f"{LABELS[system.name]}, {', '.join(trial.rows)}: {error!r}")
    summary = ", ".join(f"{row} {value} {ROWS[row].unit}" for row, value in figures.items())
    print(f"  {system.name:22} {time.perf_counter() - start:5.1f} s  {summary}", file=sys.stderr)


def measure_one_node(args: argparse.Namespace, rig: Rig, results: Results) -> None:
    with ExitStack() as cleanup:
        systems = [
            cleanup.enter_context(closing(system))
            for system in all_systems(rig.origin, rig.work, rig.binary)
            if system.name in args.systems
        ]
        results.versions = {system.name: system.version() for system in systems}
        known = [*TRIALS, *DATASET_TRIALS, *MANIFEST_TRIALS, *CHECKPOINT_TRIALS]
        trials = [trial for trial in known if set(trial.rows) & set(args.only)]
        # Systems take turns, so that a noisy minute falls on all of them.
        for round_number in rounds(args):
            for trial in trials:
                for system in systems:
                    if trial.applies(system.name) and not (trial.once and round_number > 1):
                        run_trial(trial, system, rig.data, args.only, results)


def measure_cluster(args: argparse.Namespace, rig: Rig, results: Results) -> None:
    results.versions |= {
        PCACHE: f"PCache {release(str(rig.binary), '--version')}",
        EXT4: LocalDisk(rig.origin, rig.work).version(),
    }
    peer, *asking = COMPARED_WITH[args.run]
    results.versions[peer.lower()] = f"{peer} {release(*asking)}"
    for round_number in rounds(args):
        for name, trial in ON_A_CLUSTER.items():
            if name not in args.only or (trial.once and round_number > 1):
                continue
            start = time.perf_counter()
            figures = []
            try:
                for row, system, value in trial.run(rig):
                    results.add(row, system, value)
                    figures.append(f"{system} {report.figure(value)} {ROWS[row].unit}")
            except Exception as error:  # The other rows still run.
                traceback.print_exc()
                results.failures.append(f"{name}: {error!r}")
            seconds = time.perf_counter() - start
            print(f"  {name:22} {seconds:5.1f} s  {'; '.join(figures)}", file=sys.stderr)


def rounds(args: argparse.Namespace) -> Iterator[int]:
    for number in range(1, args.rounds + 1):
        print(f"Round {number} of {args.rounds}", file=sys.stderr)
        yield number


def measure(args: argparse.Namespace) -> Results:
    start = time.perf_counter()
    binary = Path(os.environ.get("PCACHE_BIN", BINARIES / "pcache")).resolve()
    sys.path.append(str(binary.parents[1] / "python"))  # Where a build leaves the Python package.
    use_own_credentials_only()
    results = Results(
        command=shlex.join(["bench/run", *sys.argv[1:]]),
        machine=describe_machine(),
        date=datetime.date.today().isoformat(),
        quick=args.quick,
        versions={},
    )
    with (
        tempfile.TemporaryDirectory(prefix="pcache-bench-", dir=args.work.resolve()) as work,
        start_origin(Path(work, "minio"), tool("slow_link", binary)) as origin,
    ):
        data = Data(Path(work, "data"), QUICK if args.quick else FULL)
        rig = Rig(binary, tool("cluster_load", binary), Path(work), origin, data)
        if not args.cluster:
            measure_one_node(args, rig, results)
        if args.run in COMPARED_WITH:
            measure_cluster(args, rig, results)
    results.seconds = time.perf_counter() - start
    return results


def publish(results: Results) -> None:
    if results.quick or results.failures:
        sys.exit("not published: the run was a quick one, or had failures")
    page = ROOT / "docs/performance.md"
    # Each group of rows has a place of its own, so that it can be run without the others.
    for place, rows in PLACES.items():
        part = results.part(rows)
        if not part.samples:
            continue
        text = report.markdown(part)
        if place == "table":
            chart.draw(part, page.with_suffix(".svg"))
            report.fill(page, "chart", "![The first table below, as bars](performance.svg)\n")
        elif place in ("datasets", "training"):
            picture = page.with_name(f"performance-{place}.svg")
            chart.draw(part, picture)
            text = f"![The table below, as bars]({picture.name})\n\n{text}"
        report.fill(page, place, text)


def main() -> int:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that mounts are cleaned up.
    results = Results(**json.loads(args.load.read_text())) if args.load else measure(args)

    args.out.mkdir(parents=True, exist_ok=True)
    stem = args.out / (args.load.stem if args.load else args.run or "results")
    stem.with_suffix(".json").write_text(json.dumps(dataclasses.asdict(results), indent=1) + "\n")
    stem.with_suffix(".md").write_text(report.markdown(results))
    if (compared := results.of_systems()).samples:
        chart.draw(compared, stem.with_suffix(".svg"))
    print(f"\n{report.markdown(results)}\nWritten to {args.out}")
    if args.publish:
        publish(results)
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
