"""Measures PCache beside the local disk and other mounts of the same bucket."""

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
from contextlib import ExitStack, closing
from pathlib import Path

from bench import chart, report
from bench.data import FULL, GIB, QUICK, Data
from bench.origin import Origin, start_origin, use_own_credentials_only
from bench.results import LABELS, Results
from bench.rows import ONE_NODE, ROWS, TRAINING
from bench.seaweedfs import SeaweedFs
from bench.systems import SEAWEEDFS, LocalDisk, PCache, Rclone, S3fs, System
from bench.trials import TRIALS, Trial

ROOT = Path(__file__).resolve().parents[1]
BINARIES = ROOT / "build/release/bin"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=ROWS, metavar="ROW", help=f"of: {', '.join(ROWS)}")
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
    args.only = args.only or [row.name for row in ONE_NODE]
    args.only += [row.name for row in TRAINING if args.accelerators]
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
        for row, value in trial.run(system, data):
            figures[row] = report.figure(value)
            if row in rows:
                results.add(row, system.name, value)
    except Exception as error:  # One system's failure is a result, and the others still run.
        traceback.print_exc()
        results.failures.append(f"{LABELS[system.name]}, {', '.join(trial.rows)}: {error!r}")
    summary = ", ".join(f"{row} {value} {ROWS[row].unit}" for row, value in figures.items())
    print(f"  {system.name:22} {time.perf_counter() - start:5.1f} s  {summary}", file=sys.stderr)


def measure(args: argparse.Namespace) -> Results:
    start = time.perf_counter()
    binary = Path(os.environ.get("PCACHE_BIN", BINARIES / "pcache")).resolve()
    use_own_credentials_only()
    with ExitStack() as cleanup:
        scratch = tempfile.TemporaryDirectory(prefix="pcache-bench-", dir=args.work.resolve())
        work = Path(cleanup.enter_context(scratch))
        origin = cleanup.enter_context(start_origin(work / "minio", BINARIES / "slow_link"))
        data = Data(work / "data", QUICK if args.quick else FULL)
        systems = [
            cleanup.enter_context(closing(system))
            for system in all_systems(origin, work, binary)
            if system.name in args.systems
        ]
        results = Results(
            command=shlex.join(["bench/run", *sys.argv[1:]]),
            machine=describe_machine(),
            date=datetime.date.today().isoformat(),
            quick=args.quick,
            versions={system.name: system.version() for system in systems},
        )
        trials = [trial for trial in TRIALS if set(trial.rows) & set(args.only)]
        # Systems take turns, so that a noisy minute falls on all of them.
        for round_number in range(1, args.rounds + 1):
            print(f"Round {round_number} of {args.rounds}", file=sys.stderr)
            for trial in trials:
                for system in systems:
                    if trial.applies(system.name) and not (trial.once and round_number > 1):
                        run_trial(trial, system, data, args.only, results)
    results.seconds = time.perf_counter() - start
    return results


def main() -> int:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that mounts are cleaned up.
    results = Results(**json.loads(args.load.read_text())) if args.load else measure(args)

    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(dataclasses.asdict(results), indent=1) + "\n")
    (args.out / "results.md").write_text(report.markdown(results))
    chart.draw(results, args.out / "results.svg")
    print(f"\n{report.markdown(results)}\nWritten to {args.out}")
    if args.publish:
        if results.quick or results.failures:
            sys.exit("not published: the run was a quick one, or had failures")
        page = ROOT / "docs/performance.md"
        shutil.copy(args.out / "results.svg", page.with_suffix(".svg"))
        report.fill(page, "chart", "![The first table below, as bars](performance.svg)\n")
        report.fill(page, "table", report.markdown(results))
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
