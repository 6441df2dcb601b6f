"""Small SVG charts. They are built as XML, so any text in them stays text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np

from owca_plugin.face import Floats, Ints
from owca_plugin.oracle.ledger import Ledger

INK, MUTED, RULE = "#1c2430", "#66707e", "#d9dee5"
BLUE, PALE_BLUE, RED = "#2563c9", "#b9cff2", "#d1493f"

_MOST_BARS = 120
_MOST_POINTS = 10_000


class Svg:
    """A drawing that a template can hold, or a file."""

    def __init__(self, width: float, height: float, title: str) -> None:
        self.width, self.height = width, height
        self._root = ElementTree.Element(
            "svg",
            {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {width:g} {height:g}"}
            | {"role": "img", "font-family": "system-ui, sans-serif", "font-size": "13"},
        )
        ElementTree.SubElement(self._root, "title").text = title

    def add(self, tag: str, text: str | None = None, **attributes: float | str) -> None:
        values = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
            for name, value in attributes.items()
        }
        ElementTree.SubElement(self._root, tag, values).text = text

    def label(
        self, x: float, y: float, text: str, anchor: str = "start", fill: str = MUTED
    ) -> None:
        self.add("text", text, x=x, y=y, text_anchor=anchor, fill=fill)

    def place(self, chart: Svg, x: float, y: float) -> None:
        chart._root.attrib |= {"x": f"{x:g}", "y": f"{y:g}"}
        chart._root.attrib |= {"width": f"{chart.width:g}", "height": f"{chart.height:g}"}
        self._root.append(chart._root)

    def __html__(self) -> str:
        return ElementTree.tostring(self._root, encoding="unicode")


def _grid(charts: Sequence[tuple[str, Svg]], columns: int, title: str) -> Svg:
    """Charts of one size in a grid, each under its caption."""
    width, height = charts[0][1].width + 20, charts[0][1].height + 44
    svg = Svg(columns * width + 20, math.ceil(len(charts) / columns) * height + 10, title)
    svg.add("rect", width="100%", height="100%", fill="white")
    for index, (caption, chart) in enumerate(charts):
        x, y = 20 + index % columns * width, index // columns * height
        svg.label(x, y + 26, caption, fill=INK)
        svg.place(chart, x, y + 36)
    return svg


def bars_under_a_line(
    bars: Sequence[float], line: Sequence[float], labels: Sequence[str], title: str, line_name: str
) -> Svg:
    """Empty labels are left out."""
    svg, left, base = Svg(720, 210, title), 52, 184
    top = max([*bars, *line, 1])
    step, scale = (svg.width - left) / len(bars), (base - 22) / top
    for tick in (0, round(top / 2), round(top)):
        y = base - tick * scale
        svg.add("line", x1=left, x2=svg.width, y1=y, y2=y, stroke=RULE)
        svg.label(left - 8, y + 4, f"{tick:,}", "end")
    for index, (value, label) in enumerate(zip(bars, labels, strict=True)):
        x, width = left + (index + 0.5) * step, min(0.76 * step, 64)
        svg.add(
            "rect",
            x=x - width / 2,
            y=base - value * scale,
            width=width,
            height=value * scale,
            fill=BLUE,
        )
        if label:
            svg.label(min(x, svg.width - 4 * len(label)), base + 18, label, "middle")
    if line:
        steps = (f"V{base - v * scale:.1f}h{step:.2f}" for v in line)
        path = f"M{left} {base - line[0] * scale:.1f}{''.join(steps)}"
        svg.add("path", d=path, fill="none", stroke=RED, stroke_width=2, stroke_dasharray="6 4")
        svg.label(left + 4, base - line[0] * scale - 8, line_name, fill=RED)
    return svg


def asked_per_block(blocks: Sequence[Ledger]) -> Svg:
    """With many blocks, each bar is the busiest of several."""
    span = math.ceil(len(blocks) / _MOST_BARS)
    starts = range(0, len(blocks), span)
    shown = [max(blocks[start : start + span], key=lambda b: b.asked) for start in starts]
    every = math.ceil(len(shown) / 10)
    labels = [str(start + 1) if index % every == 0 else "" for index, start in enumerate(starts)]
    asked, bounds = [block.asked for block in shown], [block.bound for block in shown]
    title = "Comparisons in each block, and the most that the bound allows"
    return bars_under_a_line(asked, bounds, labels, title, f"at most {bounds[0]:,} in a block")


def scatter(points: Floats, centres: Ints, width: int = 720, height: int = 440) -> Svg:
    """2-D points, each with a line to its centre: `centres` has that point's index."""
    svg = Svg(width, height, "Points, with a line from each to the point that stands for it")
    svg.add(
        "rect", x=0.5, y=0.5, width=width - 1, height=height - 1, rx=6, fill="none", stroke=RULE
    )
    middle, extent = (points.max(axis=0) + points.min(axis=0)) / 2, np.ptp(points, axis=0)
    scale = (np.array([width - 36, height - 36]) / np.maximum(extent, 1e-12)).min()
    xy = ((points - middle) * (scale, -scale) + (width / 2, height / 2)).round(1).tolist()
    shown = range(0, len(points), math.ceil(len(points) / _MOST_POINTS))
    lines = "".join("M{} {}L{} {}".format(*xy[i], *xy[centres[i]]) for i in shown)
    svg.add("path", d=lines, stroke=PALE_BLUE, fill="none", stroke_width=1.2)
    size = 7 if len(points) < 500 else 3
    kept = sorted({int(centres[i]) for i in shown})
    for indices, colour, diameter in [(shown, "#8b96a5", size), (kept, INK, 1.6 * size)]:
        dots = "".join("M{} {}h0".format(*xy[i]) for i in indices)
        svg.add("path", d=dots, stroke=colour, stroke_width=diameter, stroke_linecap="round")
    return svg


def scatter_panels(points: list[list[float]], panels: list[dict[str, Any]]) -> Svg:
    charts = [
        (
            f"{p['title']} (Σd = {p['distance_sum']:g})",
            scatter(np.array(points), np.array(p["centres"]), 400, 300),
        )
        for p in panels
    ]
    return _grid(charts, 3, "OWCA beside k-means")


def asked_and_kept(runs: list[dict[str, Any]]) -> Svg:
    """For each strategy, what it asked under Eq. 5 and what it kept, at each setting."""
    charts = []
    for strategy in dict.fromkeys(run["strategy"] for run in runs):
        own = [run for run in runs if run["strategy"] == strategy]
        labels = [f"B {run['block_size']}, {run['threshold']:g}" for run in own]
        for figure, name, limit, limit_name in [
            ("asked", "distances asked", "bound", "Eq. 5"),
            ("faces_out", "faces kept", "faces_in", "faces in"),
        ]:
            bars, line = [run[figure] for run in own], [run[limit] for run in own]
            title = f"{strategy}: {name}"
            charts.append((title, bars_under_a_line(bars, line, labels, title, limit_name)))
    return _grid(charts, 2, "Asked and kept, by block size and threshold")
