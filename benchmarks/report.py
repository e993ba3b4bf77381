"""Results as a Markdown table and as a bar chart."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import Any

from benchmarks.catalog import SYSTEMS, US
from benchmarks.goals import Goal, Metric
from benchmarks.groups import WORKLOADS
from benchmarks.jobs import sizes

# {"runs": {run: {machine, jobs, systems: {system: {versions, settings}}}},
#  "workloads": {workload: {system: {run, samples: [{unit: figure}]} or {run, error}}}}
Results = dict[str, Any]


@dataclass
class Row:
    title: str
    metric: Metric
    cells: dict[str, Any]
    has_peers: bool

    def figure(self, system: str) -> float | None:
        samples = self.cells.get(system, {}).get("samples")
        return float(statistics.median(sample[self.metric.unit] for sample in samples)) if samples else None

    def comparable(self) -> dict[str, float]:
        """The figures taken in the same run as ours: no others make a ratio or a bar."""
        run = self.cells.get(US, {}).get("run")
        figures = {name: self.figure(name) for name, cell in self.cells.items() if cell["run"] == run}
        return {name: figure for name, figure in figures.items() if figure is not None}


def rows(results: Results) -> Iterator[Row]:
    for name, workload in WORKLOADS.items():
        if cells := results["workloads"].get(name):
            jobs = results["runs"][(cells.get(US) or next(iter(cells.values())))["run"]]["jobs"]
            metrics = {metric.unit: metric for metric in workload.metrics}
            # With no peers the sample says what was measured, and a failure has one row.
            units = metrics if workload.peers else cells[US].get("samples", [[""]])[0]
            title = workload.title.format(**sizes(jobs))
            yield from (
                Row(title, metrics.get(unit, Metric(unit)), cells, bool(workload.peers)) for unit in units
            )


def number(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def verdict(row: Row, goal: Goal | None) -> str:
    if goal is None:
        return ""
    figures = row.comparable()
    if not figures.keys() >= {US, *goal.peers}:
        return "not compared"
    if not goal.peers:
        return f"at most {goal.bound:g}: {'met' if figures[US] <= goal.bound else '**missed**'}"
    best = (max if row.metric.more_is_better else min)(goal.peers, key=figures.__getitem__)
    ratio = figures[US] / figures[best] if row.metric.more_is_better else figures[best] / figures[US]
    outcome = "met" if ratio >= goal.bound else "**missed**"
    return f"{goal.bound:g}x {SYSTEMS[best].title}: {outcome} ({ratio:.2f}x)"


def cell(row: Row, system: str) -> str:
    if "error" in row.cells.get(system, {}):
        return "**failed**"
    figure = row.figure(system)
    if figure is None:
        return ""
    return number(figure) + ("†" if US in row.cells and system not in row.comparable() else "")


def markdown(grid: list[list[str]]) -> list[str]:
    return [*(f"| {' | '.join(texts)} |" for texts in grid), ""] if len(grid) > 2 else []


def table(results: Results) -> str:
    """One table of the workloads that have peers, and one of those that time us alone."""
    head = ["Workload", "Unit", *(system.title for system in SYSTEMS.values()), "Floor", "Aim"]
    beside = [head, ["---", "---", *["---:"] * len(SYSTEMS), "---", "---"]]
    alone = [["Workload", US, "Unit", "Goal"], ["---", "---:", "---", "---"]]
    previous = ""
    for row in rows(results):
        floor, aim = verdict(row, row.metric.floor), verdict(row, row.metric.aim)
        if row.has_peers:
            beside.append(
                [row.title, row.metric.unit, *(cell(row, system) for system in SYSTEMS), floor, aim]
            )
        else:
            alone.append(["" if row.title == previous else row.title, cell(row, US), row.metric.unit, floor])
        previous = row.title
    lines = markdown(beside)
    if any("†" in line for line in lines):
        lines += ["† From another run than ours, so it makes no ratio.", ""]
    lines += markdown(alone)
    for started, run in results["runs"].items():
        lines += [f"Run of {started}, median of {run['repeat']}: {run['machine']}.", ""]
        lines += [
            f"- **{SYSTEMS[name].title}** ({used['versions']}). {used['settings']}"
            for name, used in run["systems"].items()
        ]
        lines.append("")
    return "\n".join(lines).rstrip()


# The chart brings its own background: a page's theme need not be the one that the browser reports.
STYLE = """
svg { font: 13px system-ui, sans-serif }
.page { fill: #fff } text { fill: #1f2328 } .us { fill: #0969da } .peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  .page { fill: #0d1117 } text { fill: #e6edf3 } .us { fill: #4493f8 } .peer { fill: #6e7681 }
}
"""
WIDTH, BAR_LEFT, BAR_WIDTH, LINE = 720, 140, 500, 20


def chart(results: Results) -> str:
    """A group of bars, best first and on a scale of its own, for each figure that has a peer."""
    shapes, y = [], 4
    for row in rows(results):
        figures = row.comparable()
        if len(figures) < 2:
            continue
        better = "more" if row.metric.more_is_better else "less"
        heading = escape(f"{row.title} ({row.metric.unit}; {better} is better)")
        y += LINE + 8
        shapes.append(f'<text x="16" y="{y}" font-weight="600">{heading}</text>')
        for system in sorted(figures, key=figures.__getitem__, reverse=row.metric.more_is_better):
            y += LINE
            width = max(1, round(BAR_WIDTH * figures[system] / max(figures.values())))
            colour = "us" if system == US else "peer"
            shapes += [
                f'<text x="{BAR_LEFT - 8}" y="{y}" text-anchor="end">{escape(SYSTEMS[system].title)}</text>',
                f'<rect class="{colour}" x="{BAR_LEFT}" y="{y - 12}" width="{width}" height="14" rx="2"/>',
                f'<text x="{BAR_LEFT + width + 6}" y="{y}">{number(figures[system])}</text>',
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {y + LINE}">',
            f"<title>{US} beside other Redis schedulers</title><style>{STYLE}</style>",
            '<rect class="page" width="100%" height="100%" rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )
