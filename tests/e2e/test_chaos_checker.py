"""The chaos test's checker passes what the promises allow, and catches each way to break them."""

import itertools

import pytest

from support.chaos import checker, faults
from support.chaos.checker import LATE_SECONDS, Rule
from support.chaos.contents import BLOCK_BYTES, Run, decode, encode
from support.chaos.history import Kind, Operation, Outcome, Recorder, load
from support.chaos.trial import SIZES

B = BLOCK_BYTES
OK, FAILED, UNKNOWN = Outcome
_ids = itertools.count(1000)


def change(kind, start, outcome=OK, **details):
    """It lasts for two seconds, and its id is its start."""
    details = {"id": start, "end": start + 2, "size": 2 * B} | details
    return Operation(node=0, kind=kind, name="f", start=start, outcome=outcome, **details)


def read(start, *runs, outcome=OK, **details):
    """A number stands for all of that change. It lasts for half a second."""
    details.setdefault(
        "runs", [Run(run, 0, 2 * B) if isinstance(run, int) else run for run in runs]
    )
    return Operation(next(_ids), 1, Kind.READ, "f", start, start + 0.5, outcome, **details)


def absent(start):
    return read(start, runs=None)


def maker(kind):
    return lambda *args, **details: change(kind, *args, **details)


create, replace, append, delete = map(maker, [Kind.CREATE, Kind.REPLACE, Kind.APPEND, Kind.DELETE])


def claim(start, outcome=OK):
    return change(Kind.CLAIM, start, outcome, size=0)


def second_block(start, outcome=OK):
    return change(Kind.OVERWRITE, start, outcome, offset=B, size=B)


def increment(start, count, outcome=OK):
    return change(Kind.INCREMENT, start, outcome, count=count, held=(start, start + 1))


ALLOWED = {
    "either version during a rename": [replace(0), replace(10), read(10.5, 0), read(10.6, 10)],
    "either order of racing renames": [replace(0), replace(1), read(5, 0)],
    "an unknown rename never seen": [replace(0), replace(10, UNKNOWN), read(200, 0)],
    "an unknown rename that lands late": [replace(0, UNKNOWN), replace(10), read(20, 0)],
    "nothing before the first write": [absent(0), absent(11), create(10)],
    "part of a file being written": [create(0), read(0.5), read(1, Run(0, 0, B))],
    "part of an unacknowledged file": [create(0, UNKNOWN), read(9, Run(0, 0, B)), absent(10)],
    "nothing after a delete": [create(0), delete(10), absent(11), absent(20)],
    "either after an unknown delete": [create(0), delete(10, UNKNOWN), read(20, 0), absent(30)],
    "an error amid faults": [create(0), read(10, outcome=FAILED)],
    "a log without its unknown append": [append(0), append(5, UNKNOWN), append(9), read(20, 0, 9)],
    "old and new blocks": [create(0), second_block(10), read(20, Run(0, 0, B), Run(10, B, B))],
    "one winner": [claim(0), claim(1, FAILED), claim(2, UNKNOWN), read(10)],
    "losing to an unknown claim": [claim(0, UNKNOWN), claim(1, FAILED)],
    "a holder whose write was refused": [increment(0, 0, UNKNOWN), increment(0.5, 0)],
    "a skip by an unknown increment": [increment(0, 0), increment(5, 1, UNKNOWN), increment(9, 2)],
}

BROKEN = {
    "a synced file is missing": (Rule.LOST, [create(0), absent(10)]),
    "a synced file is short": (Rule.LOST, [create(0), read(10, Run(0, 0, B))]),
    "a synced file is empty": (Rule.LOST, [create(0), read(10)]),
    "a file stays unreadable": (Rule.LOST, [create(0), read(10, outcome=FAILED, final=True)]),
    "a renamed file is short": (Rule.LOST, [replace(0), read(1, Run(0, 0, B))]),
    "a failed delete deletes": (Rule.LOST, [create(0), delete(5, FAILED), absent(10)]),
    "an old delete hides a file": (Rule.LOST, [delete(0), replace(5), absent(10)]),
    "a very old unknown delete does": (
        Rule.LOST,
        [delete(0, UNKNOWN), replace(LATE_SECONDS + 5), absent(LATE_SECONDS + 10)],
    ),
    "an append is missing": (Rule.LOST, [append(0), append(5), append(10), read(20, 0, 10)]),
    "an append is short": (Rule.LOST, [append(0), read(20, Run(0, 0, B))]),
    "a log is missing": (Rule.LOST, [append(0), absent(20)]),
    "a table is short": (Rule.LOST, [create(0), second_block(10), read(20, Run(0, 0, B))]),
    "a claimed name is missing": (Rule.LOST, [claim(0), absent(10)]),
    "a replaced version is read": (Rule.STALE, [replace(0), replace(10), read(20, 0)]),
    "a deleted file returns": (Rule.STALE, [create(0), delete(10), read(20, 0)]),
    "a reader goes back in time": (
        Rule.STALE,
        [replace(0), replace(10, UNKNOWN), read(20, 10), read(30, 0)],
    ),
    "an overwritten block is read": (Rule.STALE, [create(0), second_block(10), read(20, 0)]),
    "two versions in one read": (
        Rule.MIXED,
        [replace(0), replace(10), read(11, Run(0, 0, B), Run(10, B, B))],
    ),
    "stray bytes": (Rule.MIXED, [create(0, UNKNOWN), read(10, Run(None, 0, B), Run(0, B, B))]),
    "a renamed file is empty": (Rule.MIXED, [replace(0), read(10)]),
    "an append twice": (Rule.MIXED, [append(0), read(10, 0, 0)]),
    "appends out of order": (Rule.MIXED, [append(0), append(5), read(10, 5, 0)]),
    "a block out of place": (
        Rule.MIXED,
        [create(0), second_block(10), read(20, Run(10, B, B), Run(0, 0, B))],
    ),
    "a failed write is read": (Rule.PHANTOM, [replace(0, FAILED), read(10, 0)]),
    "a future write is read": (Rule.PHANTOM, [replace(10), read(0, 10)]),
    "two winners": (Rule.CLAIM, [claim(0), claim(1)]),
    "no winner": (Rule.CLAIM, [claim(0, FAILED), claim(1, FAILED)]),
    "two holders": (Rule.LOCK, [increment(0, 0), increment(0.5, 1)]),
    "a lost update": (Rule.LOCK, [increment(0, 0), increment(5, 0)]),
}


def rules(violations):
    return {violation.rule for violation in violations}


@pytest.mark.parametrize("case", ALLOWED)
def test_it_passes(case):
    assert checker.check_history(ALLOWED[case]) == []


@pytest.mark.parametrize("case", BROKEN)
def test_it_catches(case):
    rule, history = BROKEN[case]
    assert rules(checker.check_history(history)) == {rule}


def test_the_counter_ends_between_the_certain_and_the_possible():
    history = [increment(0, 0), increment(5, 1, UNKNOWN), increment(9, 1, FAILED)]
    assert [final for final in range(5) if not checker.check_counter(history, final)] == [1, 2]


@pytest.mark.parametrize(
    ("bucket", "node", "expected"),
    [
        ({"f": "1"}, {"f": "1"}, set()),
        ({"temporary/9": "1"}, {"temporary/9": "1"}, set()),
        ({"f": "1"}, {"f": "2"}, {Rule.DIVERGED}),
        ({}, {"f": "1"}, {Rule.DIVERGED}),
        ({"f": "1"}, {}, {Rule.DIVERGED}),
        ({"temporary/0": "1"}, {"temporary/0": "1"}, {Rule.PHANTOM}),
        ({"f.conflict-1": "1"}, {"f.conflict-1": "1"}, {Rule.PHANTOM}),
    ],
)
def test_the_bucket_must_equal_the_namespace(bucket, node, expected):
    history = [replace(0), replace(9, UNKNOWN)]
    assert rules(checker.check_convergence({"bucket": bucket, "node": node}, history)) == expected


def test_a_run_in_which_something_never_worked_has_stalled():
    history = [change(kind, 5) for kind in Kind]
    assert checker.check_progress(history, 1, 0, 10, least=1) == []
    for nodes, since, kept in [(2, 0, history), (1, 6, history), (1, 0, history[1:])]:
        assert rules(checker.check_progress(kept, nodes, since, 10, least=1)) == {Rule.STALLED}


def test_contents_give_away_any_wrong_byte():
    data = encode("f", 7, B, 2 * B + 100)
    assert decode("f", data) == [Run(7, B, 2 * B + 100)]
    assert decode("another", data) == [Run(None, 0, len(data))]
    assert decode("f", bytes(B) + data[B:]) == [Run(None, 0, B), Run(7, 2 * B, B + 100)]
    for position in (0, 5, 15, 100, B - 1, len(data) - 1):
        damaged = bytearray(data)
        damaged[position] ^= 1
        assert None in [run.write for run in decode("f", bytes(damaged))]


def test_an_operation_that_never_returns_is_recorded_as_unknown(tmp_path):
    recorder = Recorder(tmp_path / "history", node=3)
    with recorder.record(Kind.READ, "f") as operation:
        assert [each.outcome for each in load([tmp_path / "history"])] == [UNKNOWN]
        operation.outcome, operation.runs = OK, [Run(1, 0, B)]
    assert load([tmp_path / "history"]) == [operation]


def test_a_seed_fixes_the_plan_and_a_short_one_has_every_fault():
    plan = faults.plan(5, len(faults.KINDS), SIZES)
    assert plan == faults.plan(5, len(faults.KINDS), SIZES) != faults.plan(6, len(plan), SIZES)
    assert {fault.kind for fault in plan} == set(faults.KINDS)
    assert sum(fault.seconds > faults.LEASE_SECONDS for fault in plan) >= 3
