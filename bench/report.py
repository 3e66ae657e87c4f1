"""Results as Markdown tables, and their place in the documentation."""

import re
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


def figures_table(results: Results) -> str:
    systems = results.systems()
    lines = [
        [f"{row.title}, {row.unit}", *(figure(results.median(row.name, s)) for s in systems)]
        for row in results.rows()
    ]
    return table(["Work", *(LABELS[s] for s in systems)], ["---", *["--:"] * len(systems)], lines)


def goal_line(results: Results, row: Row, goal: Goal) -> list[str] | None:
    ratios = [results.ratio(row, goal, system) for system in (PCACHE, NO_PASSTHROUGH)]
    if ratios == [None, None]:
        return None
    sign = ("≥>", "≤<")[row.lower_is_better][goal.strict]
    bounds = ["" if bound is None else f"{sign} {bound:.3g}×" for bound in (goal.must, goal.aim)]
    cells = ["" if r is None else f"{figure(r)}×, {verdict(row, goal, r)}" for r in ratios]
    return [row.title, goal.against, *bounds, *cells]


def goals_table(results: Results) -> str:
    lines = [goal_line(results, row, goal) for row in results.rows() for goal in row.goals]
    header = ["Work", "Against", "Must", "Aim", LABELS[PCACHE], LABELS[NO_PASSTHROUGH]]
    return table(header, ["---"] * len(header), [line for line in lines if line])


def markdown(results: Results) -> str:
    sections = [figures_table(results), goals_table(results)]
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
