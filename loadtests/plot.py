"""Draws latency against the offered rate, as SVG."""

import math
from collections.abc import Sequence

from loadtests.runs import MAX_P99_MS, LoadRun

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 640, 320, 60, 580, 24, 270
GRID_LINES = 5
COLOURS = {"p50": "#1f6feb", "p99": "#bc4c00"}


def latency_plot(runs: Sequence[LoadRun]) -> str:
    most_rate = max(run.offered for run in runs)
    most_ms = MAX_P99_MS * math.ceil(max(1, *(run.latency.p99_ms for run in runs)) / MAX_P99_MS)

    def x(rate: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * rate / most_rate)

    def y(ms: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * ms / most_ms)

    def label(left: int, top: int, text: str, anchor: str = "middle", colour: str = "#444") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="{colour}">{text}</text>'

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for ms in range(0, most_ms + 1, most_ms // GRID_LINES):
        parts += [f'<path d="M{LEFT} {y(ms)}H{RIGHT}" stroke="#ddd"/>', label(LEFT - 6, y(ms) + 4, f"{ms} ms", "end")]
    parts += [label(x(run.offered), BOTTOM + 18, f"{run.offered:,.0f}") for run in runs]
    parts.append(label(WIDTH // 2, HEIGHT - 10, "attempts a second"))
    for name, colour in COLOURS.items():
        points = [(x(run.offered), ms := getattr(run.latency, f"{name}_ms"), y(ms)) for run in runs]
        path = " ".join(f"{left},{top}" for left, _, top in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        for left, ms, top in points:
            parts.append(f'<circle cx="{left}" cy="{top}" r="3" fill="{colour}"/>')
            parts.append(label(left - 4, top - 7, f"{ms:.0f}", "end", colour))
        parts.append(label(RIGHT + 10, points[-1][2] + 4, name, "start", colour))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" style="font: 12px sans-serif">'
    return "\n".join([head, *parts, "</svg>", ""])
