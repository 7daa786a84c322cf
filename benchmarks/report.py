"""The speed benchmark's results as a Markdown table and as SVG charts."""

import itertools
import statistics
import textwrap
from dataclasses import dataclass, field

from benchmarks.contests import FFT_ALONE, OURS, WORKLOADS
from petaudio.base.units import MIB

_LINE, _LABEL_WIDTH, _BAR_WIDTH = 16, 290, 370
_REASON_WIDTH = 100
_COLOURS = {OURS.name: "#1f6feb", FFT_ALONE.name: "#d0d7de"}


@dataclass
class Result:
    """There are no `speeds` for a loader that did not run, and `absence` says why."""

    workload: str
    loader: str
    workers: int = 0
    speeds: list[float] = field(default_factory=list)
    first_batch_seconds: list[float] = field(default_factory=list)
    warm_up_seconds: float = 0
    growth_bytes: int = 0
    absence: str = "not installed"

    @property
    def speed(self) -> float:
        return statistics.median(self.speeds or [0])


def table(results: list[Result]) -> str:
    lines = [
        "| Workload | Loader | Workers | Rows/s, median (range) | petaudio is | First batch, warm + cold | Memory |",
        "|---|---|---|---|---|---|---|",
    ]
    for ours, *others in _contests(results):
        for result in (ours, *others):
            cells = [f"`{ours.workload}`" if result is ours else "", result.loader, *_figures(result, ours)]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(results: list[Result]) -> str:
    """Bars of rows per second, to one scale within each workload."""
    parts, y = [f'<text x="8" y="{_LINE}">Rows per second, median; each workload has its own scale</text>'], _LINE
    for contest in _contests(results):
        y += _LINE // 2
        fastest = max(result.speed for result in contest)
        parts.append(f'<text x="8" y="{y + _LINE}" font-weight="bold">{contest[0].workload}</text>')
        for result in (each for each in contest if each.speeds):
            y += _LINE
            width, colour = max(1, round(_BAR_WIDTH * result.speed / fastest)), _COLOURS.get(result.loader, "#8c959f")
            parts.append(
                f'<text x="{_LABEL_WIDTH - 6}" y="{y}" text-anchor="end">{result.loader}</text>'
                f'<rect x="{_LABEL_WIDTH}" y="{y - 10}" width="{width}" height="12" fill="{colour}"/>'
                f'<text x="{_LABEL_WIDTH + width + 6}" y="{y}">{result.speed:,.0f}</text>'
            )
    return _svg(parts, y + _LINE)


def ratio_chart(results: list[Result]) -> str:
    """One bar for each workload: petaudio's speed as a multiple of that of its fastest peer."""
    ratios = []
    for ours, *others in _contests(results):
        peer = next((each for each in others if each.speeds and each.loader != FFT_ALONE.name), None)
        if peer and ours.speeds:
            ratios.append((ours.workload, peer.loader, ours.speed / peer.speed))
    unit, y = _BAR_WIDTH / max([1, *(times for *_, times in ratios)]), _LINE + _LINE // 2
    parts = [f'<text x="8" y="{_LINE}">Rows per second, as a multiple of the fastest other loader (the line)</text>']
    for workload, peer, times in ratios:
        y, width = y + _LINE, round(unit * times)
        parts.append(
            f'<text x="8" y="{y}" font-weight="bold">{workload}</text>'
            f'<text x="{_LABEL_WIDTH - 6}" y="{y}" text-anchor="end">{peer}</text>'
            f'<rect x="{_LABEL_WIDTH}" y="{y - 10}" width="{width}" height="12" fill="{_COLOURS[OURS.name]}"/>'
            f'<text x="{_LABEL_WIDTH + max(width, round(unit)) + 6}" y="{y}">{_ratio(times)}</text>'
        )
    parts.append(f'<path d="M{_LABEL_WIDTH + round(unit)} {_LINE + 10}V{y + 6}" stroke="black"/>')
    return _svg(parts, y + _LINE)


def _ratio(times: float) -> str:
    return f"{times:.{2 if times < 2 else 1}f}x"


def _svg(parts: list[str], height: int) -> str:
    size = f'width="{_LABEL_WIDTH + _BAR_WIDTH + 80}" height="{height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def _contests(results: list[Result]) -> list[list[Result]]:
    """For each workload: petaudio, its peers from the fastest, and the FFT alone."""
    return [
        sorted(group, key=lambda each: (each.loader != OURS.name, each.loader == FFT_ALONE.name, -each.speed))
        for _, group in itertools.groupby(results, lambda each: each.workload)
    ]


def _figures(result: Result, ours: Result) -> list[str]:
    if not result.speeds:
        reason = textwrap.shorten(result.absence, _REASON_WIDTH).replace("|", "\\|")
        return ["", f"not run: {reason}", "", "", ""]
    speed = f"{result.speed:,.0f} ({min(result.speeds):,.0f}-{max(result.speeds):,.0f})"
    ratio = "" if result is ours else _ratio(ours.speed / result.speed)
    if result.loader == FFT_ALONE.name:
        return [str(result.workers), speed, ratio, "", ""]
    first = f"{statistics.median(result.first_batch_seconds):.2f} + {result.warm_up_seconds:.1f} s"
    budget = f" of {WORKLOADS[result.workload].budget_bytes // MIB}" if result is ours else ""
    return [str(result.workers), speed, ratio, first, f"{result.growth_bytes / MIB:,.0f}{budget} MiB"]
