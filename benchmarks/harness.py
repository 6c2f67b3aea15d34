"""Measures rows and reports them as Markdown.

A benchmark is a module of this package with a function `rows()` that yields `Race`s and `Figure`s. Each row
is measured before the next is asked for, so a generator holds one row's data at a time. A function `summary(lines)`,
if there is one, gives further figures from the measured rows.
"""

import importlib.metadata
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.memory import peak_megabytes

MIN_ROUNDS = 5
MAX_ROUNDS = 101
SLOW_ROUND_SECONDS = 5
# A sample repeats a quick call for about this long, to rise above the noise of the clock and the scheduler.
SAMPLE_SECONDS = 0.02
# The speed-up that counts as a draw, given the noise of a timing.
LEVEL = 0.9

RACE_HEADER = (
    "Row",
    "Ours",
    "Peer",
    "Peer's time",
    "Speed-up (quartiles)",
    "Target",
    "Verdict",
    "First calls",
    "Peak MB",
)
FIGURE_HEADER = ("Row", "Measured", "Target", "Verdict")


def assert_equal(ours: Any, theirs: Any) -> None:
    """Compares two pytrees of arrays exactly."""
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


def assert_close(tolerance: float) -> Callable[[Any, Any], None]:
    """A check for floats, with one tolerance for relative and absolute error."""

    def check(ours: Any, theirs: Any) -> None:
        jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, tolerance, tolerance), ours, theirs)

    return check


def assert_near(share: float) -> Callable[[Any, Any], None]:
    """A check for floats, which may differ by this share of each array's largest magnitude."""

    def check(ours: Any, theirs: Any) -> None:
        jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 0, share * np.abs(y).max()), ours, theirs)

    return check


@dataclass(frozen=True)
class Peer:
    """Another way to do a row's work.

    `target` is the least acceptable speed-up, the peer's time over ours: 0.5 means within twice its time.
    `check(ours, theirs)` raises `AssertionError` when the results differ, and is not timed.
    """

    name: str
    call: Callable[[], Any]
    target: float | None = None
    check: Callable[[Any, Any], None] = assert_equal


@dataclass(frozen=True)
class Race:
    """A row that times our call against its peers' calls."""

    name: str
    ours: Callable[[], Any]
    peers: Sequence[Peer]
    is_headline: bool = False
    """Whether the performance page shows it in bold, and in the chart."""
    prepare: Callable[[], object] = lambda: None
    """Work that all sides share, which no first call should be charged with."""


@dataclass(frozen=True)
class Figure:
    """A row that measures something itself, such as memory or the growth of compile time."""

    name: str
    measure: Callable[[], float]
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    is_headline: bool = False


Row = Race | Figure


@dataclass(frozen=True)
class Line:
    """One line of a report."""

    name: str
    """That of its row. A race has a line for each peer."""
    header: tuple[str, ...]
    cells: tuple[str, ...]
    missed: bool
    is_headline: bool = False
    speed_up: float | None = None


def summary(what: str, lines: Sequence[Line], mean_target: float | None = None) -> list[Figure]:
    """The geometric mean of some races' speed-ups, and the worst of them."""
    by_name = {line.name: line.speed_up for line in lines if line.speed_up is not None}
    if not by_name:
        return []
    worst = min(by_name, key=by_name.__getitem__)
    return [
        Figure(f"{what}: geometric mean", lambda: statistics.geometric_mean(by_name.values()), "x", mean_target),
        Figure(f"{what}: worst, which is {worst}", lambda: by_name[worst], "x"),
    ]


def measure(row: Row, *, seconds: float = 2.0) -> list[Line]:
    """Runs a row. A race goes on for about `seconds` after the first calls, within the bounds on rounds."""
    return [_measure_figure(row)] if isinstance(row, Figure) else _measure_race(row, seconds)


def _measure_figure(figure: Figure) -> Line:
    value = figure.measure()
    met, targets = [], []
    if figure.at_least is not None:
        met.append(value >= figure.at_least)
        targets.append(f"≥ {figure.at_least:g}")
    if figure.at_most is not None:
        met.append(value <= figure.at_most)
        targets.append(f"≤ {figure.at_most:g}")
    cells = (figure.name, f"{_round(value)} {figure.unit}".strip(), ", ".join(targets), _verdict(met))
    return Line(figure.name, FIGURE_HEADER, cells, not all(met), figure.is_headline)


def _measure_race(race: Race, seconds: float) -> list[Line]:
    race.prepare()
    our_first, *first_calls = _check_results(race)
    calls, warm = [race.ours, *(peer.call for peer in race.peers)], []

    def second_call(call: Callable[[], Any]) -> Any:
        elapsed, result = timed(call)
        warm.append(elapsed)
        return result

    our_peak, *peaks = (peak_megabytes(partial(second_call, call)) for call in calls)
    ours, *others = _interleave(calls, warm, seconds)
    lines = []
    for peer, theirs, first, peak in zip(race.peers, others, first_calls, peaks, strict=True):
        # Taking the ratio within each round cancels drift in the machine's speed.
        low, ratio, high = np.percentile(np.divide(theirs, ours), [25, 50, 75])
        met = [] if peer.target is None else [ratio >= peer.target]
        cells = (
            f"**{race.name}**" if race.is_headline else race.name,
            _duration(statistics.median(ours)),
            peer.name,
            _duration(statistics.median(theirs)),
            f"{_round(ratio)}x ({_round(low)} to {_round(high)})",
            "" if peer.target is None else f"≥ {_round(peer.target)}x",
            _verdict(met),
            f"{_duration(our_first)} / {_duration(first)}",
            "" if peak is None else f"{our_peak:,.0f} / {peak:,.0f}",
        )
        lines.append(Line(race.name, RACE_HEADER, cells, not all(met), race.is_headline, float(ratio)))
    return lines


def _check_results(race: Race) -> list[float]:
    """Makes the first call of each side, which compiles it, and returns the times that those took."""
    elapsed, ours = timed(race.ours)
    times = [elapsed]
    for peer in race.peers:
        elapsed, theirs = timed(peer.call)
        times.append(elapsed)
        try:
            peer.check(ours, theirs)
        except AssertionError as error:
            error.add_note(f"row {race.name!r}: our result differs from that of {peer.name!r}")
            raise
    return times


def _interleave(calls: Sequence[Callable[[], Any]], warm: Sequence[float], seconds: float) -> list[list[float]]:
    """For each call, its time in each round. `warm` holds the time of each one's second call."""
    repeats = [max(1, int(SAMPLE_SECONDS / elapsed)) for elapsed in warm]
    # Calls this long need no warming, and are steady enough for one round more to do.
    is_slow = sum(warm) > max(SLOW_ROUND_SECONDS, seconds)
    samples: list[list[float]] = [[elapsed] if is_slow else [] for elapsed in warm]
    deadline = time.perf_counter() + seconds
    for number in range(1, 2) if is_slow else range(MAX_ROUNDS):
        if number >= MIN_ROUNDS and time.perf_counter() > deadline:
            break
        # The order turns, so that no call always inherits the same one's caches.
        for index in np.roll(range(len(calls)), number):
            samples[index].append(statistics.fmean(timed(calls[index])[0] for _ in range(repeats[index])))
    return samples


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    if not isinstance(result, np.ndarray):  # Asking JAX would add microseconds to a call that has finished.
        jax.block_until_ready(result)
    return time.perf_counter() - start, result


def _verdict(met: Sequence[bool]) -> str:
    if not met:
        return ""
    return "met" if all(met) else "**missed**"


def _round(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{_round(seconds * 1e6)} µs"
    return f"{_round(seconds * 1e3)} ms" if seconds < 1 else f"{_round(seconds)} s"


def tables(lines: Iterable[Line]) -> str:
    """One Markdown table for the races and one for the figures."""
    by_header: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
    for line in lines:
        by_header.setdefault(line.header, [line.header, ("---",) * len(line.header)]).append(line.cells)
    return "\n\n".join("\n".join(f"| {' | '.join(row)} |" for row in table) for table in by_header.values())


def environment(modules: Iterable[str]) -> str:
    """The hardware, and the versions of the installed packages that provide `modules`."""
    providers = importlib.metadata.packages_distributions()
    packages = sorted({package for module in modules for package in providers.get(module, [])})
    versions = [f"{package} {importlib.metadata.version(package)}" for package in packages]
    devices = jax.devices()
    return (
        f"{_processor()}, {os.cpu_count()} cores; JAX devices: {len(devices)} x {devices[0].device_kind}. "
        f"{', '.join([f'Python {platform.python_version()}', *versions])}."
    )


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
