"""Keeps the manual's performance page current: each module's tables, and a chart of their bold rows."""

import re
from pathlib import Path

_HEADLINE = re.compile(
    r"^\| \*\*(.+?)\*\* \| .*? \| (.+?) \| .*? \| ([\d.,]+)x \(([\d.,]+) to ([\d.,]+)\)", re.MULTILINE
)


def update(page: Path, module: str, results: str) -> None:
    """Replaces what lies between the module's two markers."""
    start, end = f"<!-- {module} -->", f"<!-- /{module} -->"
    text = page.read_text(encoding="utf-8")
    if start not in text or end not in text:
        raise SystemExit(f"{page} needs the lines {start} and {end}, where the results go")
    page.write_text(f"{text.partition(start)[0]}{start}\n{results}\n{end}{text.partition(end)[2]}", encoding="utf-8")


def draw(page: Path) -> None:
    """Writes the chart beside the page, as an SVG file of the same name."""
    import matplotlib
    from matplotlib.figure import Figure

    rows = _HEADLINE.findall(page.read_text(encoding="utf-8"))
    labels = [f"{name}  ·  {peer}".replace("`", "") for name, peer, *_ in rows]
    ratios, lows, highs = ([float(row[i].replace(",", "")) for row in rows] for i in (2, 3, 4))
    figure = Figure(figsize=(10, 1 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7ab0" if ratio >= 1 else "#d0743c" for ratio in ratios]
    axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.hlines(labels, lows, highs, color="black", linewidth=0.8)
    for label, ratio, high in zip(labels, ratios, highs, strict=True):
        axes.annotate(f"{ratio:g}", (max(high, 1), label), (4, 0), textcoords="offset points", va="center", size=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="speed-up over the peer, with quartiles", ylim=(len(rows) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.1)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lower"}):
        figure.savefig(page.with_suffix(".svg"), metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
