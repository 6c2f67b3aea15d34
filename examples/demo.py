"""Compiles a private-matching job, checks it against the reference interpreter, and prints both times.

Two tables of customers are joined on their ids. The matched rows are scored by a two-layer network in exact
64-bit fixed-point arithmetic, and sorted by score.
"""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import ir
import lower

ROWS, FEATURES, HIDDEN = 50_000, 64, 256
ONE = 2**16  # The fixed-point unit.


def build(rng: np.random.Generator) -> ir.Graph:
    g = ir.create_context().create_graph()
    live = {ir.NULL_HEADER: ir.bit["rows"], "id": ir.u64["rows"]}
    shop = g.input(ir.named_tuple_type(live | {"features": ir.i64["rows", FEATURES]}), name="shop")
    bank = g.input(ir.named_tuple_type(live | {"credit": ir.i64["rows"]}), name="bank")
    first = g.parameter("first", rng.integers(-ONE, ONE, (FEATURES, HIDDEN)))
    second = g.parameter("second", rng.integers(-ONE, ONE, HIDDEN))

    both = g.join(shop, bank, ir.JoinType.Inner, {"id": "id"})
    hidden = (both["features"] @ first).truncate(ONE).relu()
    score = (hidden @ second).truncate(ONE) + both["credit"]
    ranked = g.create_named_tuple({"id": both["id"], "score": score, "matched": both[ir.NULL_HEADER]})
    g.set_output_node(ranked.sort_by_integer_key("score"))
    return g.finalize()


def timed(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = jax.block_until_ready(run())
    return result, time.perf_counter() - start


def main() -> None:
    rng = np.random.default_rng(0)
    graph = build(rng)
    ids = rng.integers(0, 2**64, ROWS * 3 // 2, np.uint64)
    live = {ir.NULL_HEADER: np.ones(ROWS, bool)}
    shop = live | {"id": ids[:ROWS], "features": rng.integers(-ONE, ONE, (ROWS, FEATURES))}
    bank = live | {"id": rng.permutation(ids[-ROWS:]), "credit": rng.integers(0, ONE, ROWS)}

    f = lower.compile(graph)
    _, first_call = timed(lambda: f(shop, bank))
    result, compiled = timed(lambda: f(shop, bank))
    expected, interpreted = timed(lambda: ir.evaluate(graph, [shop, bank]))
    jax.tree.map(np.testing.assert_array_equal, result, expected)

    print(f"{int(result['matched'].sum()):,} of {ROWS:,} rows matched; both engines agree on every bit")
    print(f"reference interpreter {interpreted * 1e3:8.0f} ms")
    print(f"XLA                   {compiled * 1e3:8.0f} ms, after a first call of {first_call:.1f} s to compile")


if __name__ == "__main__":
    main()
