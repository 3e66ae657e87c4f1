"""The rows of the table, and what PCache must reach and aims for in each."""

from dataclasses import dataclass

from bench.accelerators import SHAPES
from bench.data import MIB
from bench.systems import EXT4, NO_PASSTHROUGH, PCACHE

BEST_PEER = "best peer"
OWN_COLD_READ = "its own cold read"
CACHE_SHARE = 0.4
MEMORY_BYTES = 512 * MIB


@dataclass(frozen=True)
class Goal:
    """Bounds on the ratio of PCache's figure to another.

    `against` names a system or BEST_PEER; or it describes the fixed `figure`, or the same system's
    figure in another `row`.
    """

    against: str
    must: float | None
    aim: float | None = None
    systems: tuple[str, ...] = (PCACHE, NO_PASSTHROUGH)
    figure: float | None = None
    row: str | None = None
    strict: bool = False  # A tie misses.
    strict_aim: bool = False  # A tie misses only the aim.


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: str
    goals: tuple[Goal, ...]
    lower_is_better: bool = False


WITH = (PCACHE,)
WITHOUT = (NO_PASSTHROUGH,)
AHEAD_OF_PEERS = Goal(BEST_PEER, 1, strict=True)
WITHIN_MEMORY = Goal(f"`--memory {MEMORY_BYTES // MIB}M`", 1.2, figure=MEMORY_BYTES / 1e6)
STORE_GOALS = (Goal("60 bytes", 1, 32 / 60, figure=60),)

ONE_NODE = [
    Row(
        "warm-read",
        "Warm read of 1 GiB",
        "GB/s",
        (
            Goal(EXT4, 0.9, 1, WITH),
            Goal(BEST_PEER, 1.2, None, WITHOUT),
            Goal(EXT4, None, 0.6, WITHOUT),
        ),
    ),
    Row(
        "warm-map",
        "Warm mapped model load",
        "GB/s",
        (Goal(EXT4, 0.9, 1, WITH), Goal(BEST_PEER, 1, None, WITHOUT)),
    ),
    Row("cold-read", "Cold read of 1 GiB", "GB/s", (Goal(BEST_PEER, 1.25, 2),)),
    Row(
        "cold-map",
        "Cold mapped model load",
        "GB/s",
        (Goal(OWN_COLD_READ, 0.7, 1, row="cold-read"),),
    ),
    Row("cold-walk", "Cold walk of 10,000 files", "s", (Goal(BEST_PEER, 1 / 3, 0.1),), True),
    Row("cold-small", "Cold 16 KiB files, 16 readers", "files/s", (Goal(BEST_PEER, 1.3, 4),)),
    Row(
        "warm-small",
        "Warm 16 KiB files, one reader",
        "files/s",
        (Goal("rclone", 6), AHEAD_OF_PEERS, Goal("20,000 files/s", None, 1, figure=20_000)),
    ),
    Row("checkpoint", "Checkpoint stall, 1 GiB", "s", (Goal(EXT4, 1, 0.5),), True),
    Row(
        "epoch-hits",
        "Hits in shuffled epochs",
        "%",
        (Goal(f"the cache's share, {CACHE_SHARE:.0%}", 0.9, 1, figure=100 * CACHE_SHARE),),
    ),
    Row("store-found", "Store per folded file, found", "bytes", STORE_GOALS, True),
    Row("store-written", "Store per folded file, written", "bytes", STORE_GOALS, True),
    Row("idle-memory", "Memory when idle", "MB", (Goal("100 MB", 1, figure=100),), True),
    Row("busy-memory", "Peak memory when busy", "MB", (WITHIN_MEMORY,), True),
    *(
        Row(f"{work}-cpu", f"CPU for {title}", unit, (), True)
        for work, title, unit in [
            ("warm-read", "a warm read", "s a GB"),
            ("cold-read", "a cold read", "s a GB"),
            ("checkpoint", "a checkpoint's stall", "s a GB"),
            ("warm-small", "warm 16 KiB files", "µs a file"),
            ("cold-small", "cold 16 KiB files", "µs a file"),
        ]
    ),
]

DATASETS = [
    Row("read-batch", "Warm 16 KiB files, by read_batch", "files/s", (Goal(EXT4, 3, 5),)),
    Row("preloaded", "Warm 16 KiB files, under pcache run", "files/s", (Goal(EXT4, 0.5, 1),)),
    Row(
        "cold-epoch",
        "Cold first epoch of 16 KiB files",
        "files/s",
        (Goal(BEST_PEER, 20), Goal(OWN_COLD_READ, None, 1, row="cold-bytes")),
    ),
    Row("cold-bytes", "Cold read of 1 GiB, counted as 16 KiB files", "files/s", ()),
]

TRAINING = [
    Row(
        shape.name,
        f"MLPerf-shaped {shape.name}",
        "accelerators",
        (Goal(EXT4, 0.9, 1, strict_aim=True), AHEAD_OF_PEERS),
    )
    for shape in SHAPES
]

CHECKPOINTS = [
    Row(
        "dcp-save", "Save 2 GiB of state", "s", (Goal(BEST_PEER, 1 / 2, 1 / 3), Goal(EXT4, 1)), True
    ),
    Row("dcp-on-disk", "The same, until it is on the disk", "s", (), True),
    Row("dcp-restore", "Restore it", "s", (Goal(EXT4, 1),), True),
    Row(
        "dcp-balance",
        "The busiest rank's bytes",
        "× the mean",
        (Goal("the mean", 1.2, figure=1),),
        True,
    ),
    Row(
        "dcp-memory",
        "Extra memory while saving",
        "% of the state",
        (Goal("10%", 1, figure=10, strict=True),),
        True,
    ),
]

MANIFEST_FILES = {"1m": 1_000_000, "10m": 10_000_000}
QUICK_TO_OPEN = Goal("100 ms", 1, figure=100, strict=True)
MANIFESTS = [
    *(
        Row(
            f"manifest-{names}",
            f"Manifest per file, {names} names",
            "bytes",
            (Goal("48 bytes", 1, 24 / 48, figure=48),),
            True,
        )
        for names in ("numbered", "random")
    ),
    *(
        Row(f"{work}-{size}", title.format(f"{files // 10**6} million"), unit, goals, True)
        for work, title, unit, goals in [
            ("manifest-open", "Open a manifest of {} files from disk", "ms", (QUICK_TO_OPEN,)),
            ("dataset-open", "Open a `Dataset` of {} files", "ms", (QUICK_TO_OPEN,)),
            ("manifest-find", "Find a path among {}", "ns", ()),
            ("import", "Import {} files", "s", ()),
            ("import-memory", "Peak memory importing {} files", "MB", (WITHIN_MEMORY,)),
        ]
        for size, files in MANIFEST_FILES.items()
    ),
]

LOOPBACK = "loopback TCP"
TWO_ON_EXT4 = "two such files on ext4"
LINEAR = "plain TCP on one link, times the workers"
OWN_COMMITS = "etcd's own unbatched commits"
ONE_DISK = "the same on ext4, with one copy"
MODEL_READERS = 4
WORKER_COUNTS = (2, 4, 8)
LINK_BYTES_PER_SECOND = 50_000_000
CLIENTS = 16

CLUSTER = [
    Row("peer-read", "Read from another worker's cache", "GB/s", (Goal(LOOPBACK, 0.4, 0.8),)),
    Row(
        "origin-bytes",
        f"Origin bytes when {MODEL_READERS} nodes read one cold model",
        "%",
        (Goal("its size", 1.05, 1, figure=100),),
        True,
    ),
    Row(
        "two-copies",
        "Checkpoint stall with two copies, 1 GiB",
        "s",
        (Goal(TWO_ON_EXT4, 1.5, 1),),
        True,
    ),
    *(
        Row(
            f"{work}-{n}",
            f"Total {work} on {n} capped workers",
            "MB/s",
            (Goal(LINEAR, 0.85, 0.95),),
        )
        for work in ("reads", "writes")
        for n in WORKER_COUNTS
    ),
    Row("sort", "Shuffle and sort of 1 GiB on 3 workers", "MB/s", (Goal(ONE_DISK, None),)),
    Row("creates", f"Creates on etcd, {CLIENTS} clients", "files/s", (Goal(OWN_COMMITS, 1, 5),)),
    *(
        Row(f"master-{fate}", f"Longest pause when a master is {title}", "s", (goal,), True)
        for fate, title, goal in [
            ("kill", "killed", Goal("5 s", 1, figure=5)),
            ("pause", "frozen", Goal("5 s", 1, figure=5)),
            ("stop", "stopped", Goal("1 s", 1, figure=1)),
        ]
    ),
]

MILLION = Row(
    "million-files", "etcd's size per file, of a million written", "bytes", STORE_GOALS, True
)

SUBSCRIBERS = 8
ONE_SUBSCRIBER = "one subscriber"
REDIS = "Redis"

SERVING = [
    Row(
        "subscribers",
        f"{SUBSCRIBERS} subscribers ready, on capped links",
        "s",
        (Goal(ONE_SUBSCRIBER, 2),),
        True,
    ),
    Row(
        "subscribers-origin",
        "Origin bytes for them",
        "%",
        (Goal("the model's size", 1.05, figure=100),),
        True,
    ),
    Row("kv-get", "Local KV gets of 1 MiB", "GB/s", (Goal(EXT4, 0.7), Goal(REDIS, 1, strict=True))),
]

MINIO = "MinIO"
C_API = "the C API"
RCLONE_SYNC = "rclone sync"
LINEAR_SYNC = "four times one worker"

GATEWAY = [
    Row("gateway-small", "Warm gateway GETs of 16 KiB", "requests/s", (Goal(MINIO, 1.5),)),
    Row("gateway-large", "Warm gateway GETs of 64 MiB", "GB/s", (Goal(MINIO, 1.5),)),
]

JAVA = [
    Row("java-large", "Warm reads from Java, 1 MiB each", "GB/s", (Goal(C_API, 0.8),)),
    Row("java-large-array", "The same into a `byte[]`", "GB/s", (Goal(C_API, 0.8),)),
    Row("java-small", "Warm reads from Java, 16 KiB each", "reads/s", (Goal(C_API, 0.8),)),
    Row("java-small-array", "The same into a `byte[]`", "reads/s", (Goal(C_API, 0.8),)),
]

SYNC = [
    Row("sync-large", "Sync of large objects", "GB/s", (Goal(RCLONE_SYNC, 1.2),)),
    Row("sync-small", "Sync of small objects", "objects/s", (Goal(RCLONE_SYNC, 1.2),)),
    Row("sync-spread", "Sync by four workers on capped links", "MB/s", (Goal(LINEAR_SYNC, 0.85),)),
    Row(
        "sync-memory",
        "Memory to sync a million objects",
        "MB",
        (Goal("500 MB", 1, figure=500),),
        True,
    ),
]

UNWATCHED = "an unwatched mount"
EARLIER = "the second quarter"
BRIEF_PAUSE = Goal("two seconds", 1, figure=2)

WATCHING = [
    Row("watched-reads", "Warm 16 KiB files, watched", "files/s", (Goal(UNWATCHED, 0.98),)),
    Row("watched-writes", "Writes of 4 KiB, watched", "writes/s", (Goal(UNWATCHED, 0.98),)),
    Row("crash-pause", "Longest pause in ten crashes", "s", (BRIEF_PAUSE,), lower_is_better=True),
    Row(
        "upgrade-pause", "Longest pause in ten upgrades", "s", (BRIEF_PAUSE,), lower_is_better=True
    ),
]

QUICK_PUBLISH = Goal("200 ms", 1, figure=200)
VOLUMES = [
    Row("publish", "Publishing a volume", "ms", (QUICK_PUBLISH,), lower_is_better=True),
    Row("publish-slowest", "The slowest of 50", "ms", (QUICK_PUBLISH,), lower_is_better=True),
]

SOAK = [
    Row(
        f"soak-{name}-{what}",
        f"{whose} {what} in the last quarter",
        unit,
        (Goal(EARLIER, 1.1),),
        lower_is_better=True,
    )
    for name, whose in (("one", "One node's"), ("cluster", "A cluster's"))
    for what, unit in (("memory", "MB"), ("descriptors", "open"))
]

FIO = "fio"
PLAIN_READS = "plain reads of ext4"

DISKS = [
    Row("disk-large", "Large reads from the disk", "GB/s", (Goal(FIO, 0.85),)),
    Row(
        "disk-spares",
        "The job's own file still in memory after them",
        "%",
        (Goal(PLAIN_READS, None),),
    ),
    Row("disk-batches", "Batched 16 KiB reads from the disk", "files/s", (Goal(FIO, 0.85),)),
    Row("disk-threads", "The same with io_uring forbidden", "files/s", (Goal(FIO, None),)),
]

CLUSTER_ROWS = {
    row.name: row
    for rows in (CLUSTER, [MILLION], SERVING, GATEWAY, JAVA, SYNC, WATCHING, SOAK, VOLUMES, DISKS)
    for row in rows
}
ROWS = {
    row.name: row for row in [*ONE_NODE, *DATASETS, *MANIFESTS, *TRAINING, *CHECKPOINTS]
} | CLUSTER_ROWS
