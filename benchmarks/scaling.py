"""How time and memory grow at ten times the usual size, beside the growth of a peer's time."""

import statistics
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import numpy as np

import ir
from benchmarks import calls, kernels, message_passing
from benchmarks.harness import LEVEL, Figure, Race, Row, timed

_N_LOG_N = 10 * np.log(1e7) / np.log(1e6)


def rows() -> Iterator[Row]:
    yield from growth("`iterate`, 100k steps to 1M", lambda times: calls.long_loop(100_000 * times))
    yield from growth("float MLP, a batch of 256 to 2,560", lambda times: next(calls.network(256 * times)))
    yield from growth("`send_ue_recv`, 1.2M edges to 12M", _messages)
    with jax.enable_x64(True):
        product = partial(kernels.i64_matmul, target=1)
        yield from growth("i64 matmul, 512 rows to 5,120, by 512x512", lambda times: product(512 * times, 512, 512))
        yield from growth(
            "bit matmul, 1,024 rows to 10,240", lambda times: kernels.bit_matmul(1024 * times, 1024, 1024)
        )
        sort = partial(kernels.table_sort, ir.u32, "uniform", None)
        yield from growth("sort, 1M rows to 10M", lambda times: sort(10**6 * times), -1, _N_LOG_N)
        yield from growth(
            "left join, 1M rows to 10M", lambda times: kernels.left_join("uniform", None, 10**6 * times), -1
        )


def growth(name: str, make: Callable[[int], Race], peer: int = 0, needed: float = 10) -> Iterator[Figure]:
    """Larger data leaves the caches, so our time may grow as the peer's does, if that is more than `needed`."""
    races = cache(lambda: (make(1), make(10)))

    @cache
    def times() -> tuple[float, float]:
        small, large = races()
        for race in small, large:
            race.peers[peer].check(race.ours(), race.peers[peer].call())
        return _ratio(small.ours, large.ours), _ratio(small.peers[peer].call, large.peers[peer].call)

    yield Figure(f"{name}: our time", lambda: times()[0], "times")
    yield Figure(f"{name}: the peer's time", lambda: times()[1], "times")
    excess = f"{name}: our growth over the larger of the peer's and {needed:.3g}"
    yield Figure(excess, lambda: times()[0] / max(times()[1], needed), "times", at_most=round(1 / LEVEL, 2))
    yield Figure(f"{name}: our memory", lambda: _bytes(races()[1]) / _bytes(races()[0]), "times", at_most=11)


def _messages(times: int) -> Race:
    return message_passing.against_plain_jax(message_passing.Problem(message_passing.EDGES * times, "uniform"))


def _ratio(small: Callable[[], Any], large: Callable[[], Any]) -> float:
    return statistics.median(timed(large)[0] / statistics.fmean(timed(small)[0] for _ in range(5)) for _ in range(5))


def _bytes(race: Race) -> int:
    """By XLA's account: inputs, results and temporaries."""
    call: Any = race.ours
    memory = call.func.lower(*call.args).compile().memory_analysis()
    return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
