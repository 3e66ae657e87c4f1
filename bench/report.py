"""Results as Markdown tables, and their place in the documentation."""

import re
from math import isfinite
from pathlib import Path

from bench.results import LABELS, Results, verdict
from bench.rows import Goal, Row
from bench.systems import NO_PASSTHROUGH, PCACHE


def figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(header: list[str], alignments: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, alignments, *lines])


def title(results: Results, row: Row) -> str:
    door = results.doors.get(row.name)
    return f"{row.title} (PCache by {door})" if door else row.title


def figures_table(results: Results) -> str:
    systems = results.systems()
    lines = [
        [
            f"{title(results, row)}, {row.unit}",
            *(figure(results.median(row.name, system)) for system in systems),
        ]
        for row in results.rows()
    ]
    return table(["Work", *(LABELS[s] for s in systems)], ["---", *["--:"] * len(systems)], lines)


def bounds_of(row: Row, goal: Goal) -> list[str]:
    signs = ("≥>", "≤<")[row.lower_is_better]
    bounds = [(goal.must, goal.strict), (goal.aim, goal.strict or goal.strict_aim)]
    return ["" if bound is None else f"{signs[strict]} {bound:.3g}×" for bound, strict in bounds]


def outcome(row: Row, goal: Goal, ratio: float | None) -> str:
    if goal.must is None and goal.aim is None:
        return f"{figure(ratio)}×" if ratio is not None and isfinite(ratio) else ""
    return "" if ratio is None else f"{figure(ratio)}×, {verdict(row, goal, ratio)}"


def goal_line(results: Results, row: Row, goal: Goal, ours: list[str]) -> list[str] | None:
    ratios = [results.ratio(row, goal, system) for system in ours]
    if all(ratio is None for ratio in ratios):
        return None
    cells = [outcome(row, goal, ratio) for ratio in ratios]
    return [row.title, goal.against, *bounds_of(row, goal), *cells]


def goals_table(results: Results) -> str:
    ours = [system for system in (PCACHE, NO_PASSTHROUGH) if system in results.systems()]
    lines = [goal_line(results, row, goal, ours) for row in results.rows() for goal in row.goals]
    header = ["Work", "Against", "Must", "Aim", *(LABELS[system] for system in ours)]
    return table(header, ["---"] * len(header), [line for line in lines if line])


def cluster_table(results: Results) -> str:
    lines = [
        [
            f"{row.title}, {row.unit}",
            figure(results.median(row.name, PCACHE)),
            goal.against,
            figure(results.reference(row, goal, PCACHE)),
            *bounds_of(row, goal),
            outcome(row, goal, results.ratio(row, goal, PCACHE)),
        ]
        for row in results.rows()
        for goal in row.goals
    ]
    header = ["Work", LABELS[PCACHE], "Against", "Its figure", "Must", "Aim", "Ratio"]
    return table(header, ["---", "--:", "---", "--:", "---", "---", "---"], lines)


def markdown(results: Results) -> str:
    systems, clusters = results.of_systems(), results.of_clusters()
    tables = [(figures_table, systems), (goals_table, systems), (cluster_table, clusters)]
    sections = [make(part) for make, part in tables if part.samples]
    if results.quick:
        sections.insert(0, "**A quick run: the sizes are tiny, and the figures mean nothing.**")
    if results.failures:
        sections.append("\n".join(f"- **Failed:** {failure}" for failure in results.failures))
    versions = ", ".join(dict.fromkeys(results.versions.values()))
    sections.append(
        f"Measured by `{results.command}` on {results.date}, in {results.seconds:.0f} s, "
        f"on {results.machine}.\nWith {versions}."
    )
    return "\n\n".join(sections) + "\n"


def fill(page: Path, place: str, text: str) -> None:
    """Replaces what lies between <!-- PLACE --> and <!-- /PLACE -->."""
    marks = re.compile(f"(<!-- {place} -->\n).*?(<!-- /{place} -->)", re.DOTALL)
    filled, count = marks.subn(lambda match: match[1] + text + match[2], page.read_text())
    if count != 1:
        raise ValueError(f"{page} needs one pair of <!-- {place} --> marks")
    page.write_text(filled)
