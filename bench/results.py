"""What a run measured, and how that compares with the goals."""

import statistics
from dataclasses import dataclass, field, replace
from math import inf

from bench.rows import BEST_PEER, CLUSTER_ROWS, ROWS, Goal, Row
from bench.systems import EXT4, NO_PASSTHROUGH, PCACHE, PEERS, SEAWEEDFS

LABELS = {
    PCACHE: "PCache",
    NO_PASSTHROUGH: "PCache, no passthrough",
    EXT4: "ext4",
    "rclone": "rclone",
    "s3fs": "s3fs",
    SEAWEEDFS: "SeaweedFS",
}


@dataclass
class Results:
    command: str
    machine: str
    date: str
    quick: bool
    versions: dict[str, str]
    # Every measurement, by row and then by system.
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    # PCache's way in, for the rows in which it takes the best of several.
    doors: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    seconds: float = 0
    format: int = 2

    def add(self, row: str, system: str, value: float) -> None:
        self.samples.setdefault(row, {}).setdefault(system, []).append(value)

    def rows(self) -> list[Row]:
        return [row for row in ROWS.values() if row.name in self.samples]

    def systems(self) -> list[str]:
        return [s for s in LABELS if any(s in figures for figures in self.samples.values())]

    def part(self, rows: list[Row]) -> "Results":
        samples = {row.name: self.samples[row.name] for row in rows if row.name in self.samples}
        return replace(self, samples=samples)

    def of_systems(self) -> "Results":
        """The rows that every system takes in turn, rather than a cluster."""
        return self.part([row for row in self.rows() if row.name not in CLUSTER_ROWS])

    def of_clusters(self) -> "Results":
        return self.part(list(CLUSTER_ROWS.values()))

    def median(self, row: str, system: str) -> float | None:
        values = self.samples.get(row, {}).get(system)
        return statistics.median(values) if values else None

    def ratio(self, row: Row, goal: Goal, system: str) -> float | None:
        """None if either side was not measured."""
        ours, theirs = self.median(row.name, system), self.reference(row, goal, system)
        if ours is None or theirs is None or system not in goal.systems:
            return None
        if theirs == 0:
            return inf if ours else 1
        return ours / theirs

    def reference(self, row: Row, goal: Goal, system: str) -> float | None:
        if goal.figure is not None:
            return goal.figure
        if goal.row is not None:
            return self.median(goal.row, system)
        if goal.against == BEST_PEER:
            figures = [f for peer in PEERS if (f := self.median(row.name, peer)) is not None]
            return (min if row.lower_is_better else max)(figures, default=None)
        return self.median(row.name, goal.against)


def verdict(row: Row, goal: Goal, ratio: float) -> str:
    def reaches(bound: float, strict: bool) -> bool:
        if ratio == bound:
            return not strict
        return (ratio < bound) == row.lower_is_better

    if goal.aim is not None and reaches(goal.aim, goal.strict or goal.strict_aim):
        return "aim met"
    if goal.must is None:
        return "short of aim"
    return "must met" if reaches(goal.must, goal.strict) else "**must missed**"
