"""Judges a history against the promises. It is pure: it knows nothing of PCache or of the faults.

A read may show any write that began before the read ended, unless another write certainly came
after that one and before the read.
"""

import collections
import enum
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .contents import BLOCK_BYTES, Run
from .history import Kind, Operation, Outcome

# How long after it has returned an operation of unknown outcome may still take effect, as when a
# paused master had the request. No fault lasts this long.
LATE_SECONDS = 60


class Rule(enum.StrEnum):
    LOST = "lost"  # Acknowledged bytes or names are missing or unreadable.
    STALE = "stale"  # A read showed what had been replaced or deleted.
    MIXED = "mixed"  # A read showed bytes that were not written so.
    PHANTOM = "phantom"  # A read showed a write that had failed, or not begun.
    CLAIM = "claim"  # An exclusive create had two winners, or none.
    LOCK = "lock"  # Two held the lock, or the counter did not count.
    DIVERGED = "diverged"  # The bucket and the nodes disagree at the end.
    STALLED = "stalled"  # Too little was done for the run to mean anything.


class Violation(NamedTuple):
    rule: Rule
    text: str


def check_history(history: Sequence[Operation]) -> list[Violation]:
    by_name = collections.defaultdict(list)
    for operation in history:
        by_name[operation.name].append(operation)
    return [found for operations in by_name.values() for found in _check_name(operations)]


def check_counter(history: Sequence[Operation], final: int) -> list[Violation]:
    """`final` is the counter at the end."""
    outcomes = collections.Counter(each.outcome for each in history if each.kind == Kind.INCREMENT)
    least, most = outcomes[Outcome.OK], outcomes[Outcome.OK] + outcomes[Outcome.UNKNOWN]
    if least <= final <= most:
        return []
    return [Violation(Rule.LOCK, f"the counter ends at {final}, not from {least} to {most}")]


def check_convergence(
    trees: Mapping[str, Mapping[str, str]], history: Sequence[Operation]
) -> list[Violation]:
    """`trees` has each place's digests by file name: the bucket's, and every node's."""
    known = {each.name for each in history} | {
        f"temporary/{each.id}" for each in history if each.kind == Kind.REPLACE and not each.ok
    }
    violations = []
    for name in sorted({name for tree in trees.values() for name in tree}):
        found = {place: tree.get(name, "missing") for place, tree in trees.items()}
        if len(set(found.values())) > 1:
            violations.append(Violation(Rule.DIVERGED, f"{name} differs: {found}"))
        elif name not in known:
            violations.append(Violation(Rule.PHANTOM, f"{name} should not exist"))
    return violations


def check_progress(
    history: Sequence[Operation], nodes: int, since: float, until: float, least: int
) -> list[Violation]:
    """Between those times every node succeeded `least` times in writing and in reading.

    So did the nodes together, in each kind of operation.
    """
    done = [each for each in history if each.ok and since <= each.start and each.end <= until]
    counts = {f"{kind}s": sum(each.kind == kind for each in done) for kind in Kind}
    for node in range(nodes):
        reads = [each.kind == Kind.READ for each in done if each.node == node]
        counts[f"reads on node {node}"] = reads.count(True)
        counts[f"changes on node {node}"] = reads.count(False)
    return [
        Violation(Rule.STALLED, f"{count} {what} succeeded from {since:.3f} to {until:.3f}")
        for what, count in counts.items()
        if count < least
    ]


def _check_name(operations: list[Operation]) -> Iterator[Violation]:
    changes = [each for each in operations if each.kind != Kind.READ]
    kinds = {each.kind for each in changes}
    if Kind.INCREMENT in kinds:
        yield from _check_lock(changes)
        return
    if Kind.CLAIM in kinds:
        yield from _check_claims(changes)

    by_id = {each.id: each for each in changes}
    reads = []
    for read in (each for each in operations if each.kind == Kind.READ):
        if not read.ok:
            if read.final:
                yield Violation(Rule.LOST, f"with every fault over: {read}")
        elif strays := list(_check_origin_of_bytes(read, by_id)):
            yield from strays
        else:
            reads.append(read)

    if Kind.APPEND in kinds:
        yield from _check_log(changes, reads)
    elif Kind.OVERWRITE in kinds:
        yield from _check_table(changes, reads)
    else:
        yield from _check_whole_file(changes, reads)


def _check_origin_of_bytes(read: Operation, writes: dict[int, Operation]) -> Iterator[Violation]:
    for run in read.runs or []:
        write = writes.get(run.write)
        if write is None:
            yield Violation(Rule.MIXED, f"{read} found bytes that nobody wrote there: {run}")
        elif write.outcome == Outcome.FAILED or write.start > read.end:
            yield Violation(Rule.PHANTOM, f"{read} found the bytes of {write}")


class _Order:
    """What is certain about the order of the changes to one name, or to one block."""

    def __init__(self, changes: Sequence[Operation]) -> None:
        self.changes = [each for each in changes if each.outcome != Outcome.FAILED]
        self._done = {each.id: each.end for each in changes if each.ok}

    def note_seen(self, change: Operation, read: Operation) -> None:
        self._done[change.id] = min(self._done.get(change.id, math.inf), read.end)

    def done_before(self, change: Operation, read: Operation) -> bool:
        return self._done.get(change.id, math.inf) < read.start

    def successor(self, change: Operation | None, read: Operation) -> Operation | None:
        """A change certainly made after `change` (None is the beginning) and before `read`."""
        made = self._done.get(change.id, change.end + LATE_SECONDS) if change else -math.inf
        later = (each for each in self.changes if each.start > made)
        return next((each for each in later if self.done_before(each, read)), None)


def _check_whole_file(changes: list[Operation], reads: list[Operation]) -> Iterator[Violation]:
    order = _Order(changes)
    by_id = {each.id: each for each in changes}
    deletes = [each for each in order.changes if each.kind == Kind.DELETE]
    in_place = [each for each in order.changes if each.kind in (Kind.CREATE, Kind.CLAIM)]
    # What one reader has seen renamed into place, no later reader may miss.
    for read in reads:
        if read.runs and by_id[read.runs[0].write].kind == Kind.REPLACE:
            order.note_seen(by_id[read.runs[0].write], read)

    for read in reads:
        if read.runs is None:
            causes = [None, *(each for each in deletes if each.start < read.end)]
            if all(order.successor(cause, read) for cause in reversed(causes)):
                missed = order.successor(causes[-1], read)
                yield Violation(Rule.LOST, f"{read} found no file after {missed}")
            continue
        write = by_id[read.runs[0].write] if read.runs else next(iter(in_place), None)
        size = sum(run.size for run in read.runs)
        if write is None or read.runs not in ([], [Run(write.id, 0, size)]):
            yield Violation(Rule.MIXED, f"{read} found {read.runs}")
        elif size != write.size and (write.kind == Kind.REPLACE or order.done_before(write, read)):
            yield Violation(Rule.LOST, f"{read} found {size} of the {write.size} bytes of {write}")
        elif write.kind != Kind.CLAIM and (newer := order.successor(write, read)):
            yield Violation(Rule.STALE, f"{read} found {write} after {newer}")


def _check_log(appends: list[Operation], reads: list[Operation]) -> Iterator[Violation]:
    acknowledged = [each for each in appends if each.ok]
    for read in reads:
        runs = read.runs or []
        places = {run.write: index for index, run in enumerate(runs)}
        in_order = [places[each.id] for each in acknowledged if each.id in places]
        if len(places) < len(runs) or any(run.offset for run in runs):
            yield Violation(Rule.MIXED, f"{read} found an append split or repeated: {runs}")
        elif in_order != sorted(in_order):
            yield Violation(Rule.MIXED, f"{read} found appends out of order: {runs}")
        for append in acknowledged:
            if append.end < read.start and Run(append.id, 0, append.size) not in runs:
                yield Violation(Rule.LOST, f"{read} did not find all of {append}")
                break


def _check_table(writes: list[Operation], reads: list[Operation]) -> Iterator[Violation]:
    """A read that overlaps a write may see some of its blocks, so each block is judged alone."""
    by_id = {each.id: each for each in writes}
    by_block = collections.defaultdict(list)
    for write in writes:
        for offset in range(write.offset, write.offset + write.size, BLOCK_BYTES):
            by_block[offset].append(write)
    orders = {offset: _Order(block_writes) for offset, block_writes in by_block.items()}

    def check(read: Operation) -> Violation | None:
        position = 0
        for run in read.runs or []:
            if run.offset != position:
                return Violation(Rule.MIXED, f"{read} found {run} at {position}")
            position += run.size
            write = by_id[run.write]
            for offset in range(run.offset, position, BLOCK_BYTES):
                if newer := orders[offset].successor(write, read):
                    return Violation(Rule.STALE, f"{read} found {write} at {offset} after {newer}")
        if position != len(orders) * BLOCK_BYTES:
            return Violation(Rule.LOST, f"{read} found only {position} bytes")
        return None

    yield from filter(None, map(check, reads))


def _check_claims(claims: list[Operation]) -> Iterator[Violation]:
    winners = [each for each in claims if each.ok]
    if len(winners) > 1:
        yield Violation(Rule.CLAIM, f"two won: {winners[0]} and {winners[1]}")
    rivals = [each for each in claims if each.outcome != Outcome.FAILED]
    for loser in (each for each in claims if each.outcome == Outcome.FAILED):
        if not any(rival.start < loser.end for rival in rivals):
            yield Violation(Rule.CLAIM, f"{loser} lost to nobody")


def _check_lock(increments: list[Operation]) -> Iterator[Violation]:
    acknowledged = sorted((each for each in increments if each.ok), key=lambda each: each.held)
    for earlier, later in itertools.pairwise(acknowledged):
        if later.held[0] < earlier.held[1]:
            yield Violation(Rule.LOCK, f"both held the lock: {earlier} and {later}")
        elif later.count <= earlier.count:
            text = f"{later} found {later.count} after {earlier} wrote {earlier.count + 1}"
            yield Violation(Rule.LOCK, text)
