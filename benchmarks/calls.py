"""What going through the compiler costs: loops, float networks and the call itself, against hand-written JAX."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import ir
import lower
from benchmarks.harness import Figure, Peer, Race, Row, assert_close

_CALLS_PER_SAMPLE = 200
_WITHIN = 1 / 1.05


def rows() -> Iterator[Row]:
    yield long_loop()
    yield from scalar_state("uncoupled", lambda tanh, own, neighbour, k, x: tanh(own * k + x))
    yield from scalar_state("a ring", lambda tanh, own, neighbour, k, x: own + 0.01 * (k * tanh(neighbour) - own + x))
    yield from network()
    small = jnp.ones(8), jnp.ones(8)
    plain = lower.compile(ir.trace(lambda a, b: a * b + 1, ir.f32[8], ir.f32[8]))
    checking = ir.trace(lambda a, b: ir.ops.assert_("a > 0", a[0] > 0, a * b + 1), ir.f32[8], ir.f32[8])
    checked = lower.compile(checking)
    bare = partial(jax.jit(lambda a, b: a * b + 1), *small)
    yield Figure("a call, over bare `jax.jit`", partial(overhead, partial(plain, *small), bare), "µs", at_most=5)
    yield Figure("the same with a check", partial(overhead, partial(checked, *small), bare), "µs", at_most=15)
    for mode in "raise", "deferred":
        under_jit = partial(jax.jit(lower.compile(checking, checks=mode)), *small)
        yield Figure(f'the same under `jit`, `checks="{mode}"`', partial(overhead, under_jit, bare), "µs")


def long_loop(steps: int = 100_000) -> Race:
    def step(state: Any, sample: Any) -> tuple[Any, Any]:
        state = state * 0.99 + sample
        return state, state * sample

    def built(start: ir.Node, samples: ir.Node) -> ir.Node:
        return ir.ops.iterate(step, start, samples.array_to_vector())

    f = lower.compile(ir.trace(built, ir.f32[8], ir.f32[steps, 8]))
    data = jnp.zeros(8), jax.random.normal(jax.random.key(0), (steps, 8))
    peer = Peer("`lax.scan`", partial(jax.jit(partial(lax.scan, step)), *data), _WITHIN, assert_close(1e-4))
    return Race("`iterate`, 100k steps", partial(f, *data), [peer])


def scalar_state(name: str, update: Callable[..., Any], size: int = 60, steps: int = 10_000) -> Iterator[Race]:
    """The state is a tuple of scalars, as in a model that is written species by species."""

    def by_scalars(tanh: Callable[[Any], Any], rates: Any, state: Any, x: Any) -> tuple[Any, None]:
        return tuple(update(tanh, state[i], state[i - 1], rates[i], x) for i in range(size)), None

    def built(start: ir.Node, rates: ir.Node, xs: ir.Node) -> ir.Node:
        step, state = partial(by_scalars, ir.ops.tanh, rates), tuple(start[i] for i in range(size))
        return ir.ops.stack(list(ir.ops.iterate(step, state, xs.array_to_vector())[0]), [size])

    def plain(start: Array, rates: Array, xs: Array) -> Array:
        return jnp.stack(lax.scan(partial(by_scalars, jnp.tanh, rates), tuple(start), xs)[0])

    def by_hand(start: Array, rates: Array, xs: Array) -> Array:
        return lax.scan(lambda state, x: (update(jnp.tanh, state, jnp.roll(state, 1), rates, x), None), start, xs)[0]

    def gradient(function: Callable[..., Array]) -> Callable[..., Any]:
        return jax.jit(jax.grad(lambda *arrays: function(*arrays).sum(), (0, 1)))

    f = lower.compile(ir.trace(built, ir.f32[size], ir.f32[size], ir.f32[steps]))
    data = jnp.ones(size), jnp.linspace(0.5, 1.5, size), jax.random.uniform(jax.random.key(0), [steps])
    for suffix, ours, transform in ("", f, jax.jit), (", gradient", gradient(f), gradient):
        peers = [
            Peer(f"one `f32[{size}]`, by hand", partial(transform(by_hand), *data), 1 / 1.5, assert_close(1e-3)),
            Peer("`lax.scan` on the scalars", partial(transform(plain), *data), 1, assert_close(1e-3)),
        ]
        yield Race(f"`iterate`, {size} scalars, {name}{suffix}", partial(ours, *data), peers, name == "a ring")


def network(batch: int = 256, sizes: tuple[int, ...] = (784, 512, 512, 10)) -> Iterator[Race]:
    rng = np.random.default_rng(0)
    layers = range(len(sizes) - 1)
    weights = {f"w{i}": rng.normal(0, sizes[i] ** -0.5, sizes[i : i + 2]).astype(np.float32) for i in layers}
    weights |= {f"b{i}": rng.normal(0, 0.1, sizes[i + 1]).astype(np.float32) for i in layers}

    def forward(activation: Callable[[Any], Any], weights: dict[str, Any], x: Any) -> Any:
        for i in layers:
            x = activation(x @ weights[f"w{i}"] + weights[f"b{i}"])
        return x

    def built(x: ir.Node) -> ir.Node:
        return forward(ir.ops.tanh, {name: ir.ops.parameter(name, value) for name, value in weights.items()}, x)

    def gradient(apply: Callable[..., Array]) -> Callable[..., Any]:
        return jax.jit(jax.grad(lambda weights, x: apply(weights, x).mean()))

    f, by_hand = lower.compile(ir.trace(built, ir.f32["batch", sizes[0]])), partial(forward, jnp.tanh)
    x = jnp.asarray(rng.normal(size=(batch, sizes[0])), np.float32)
    peer = partial(Peer, "hand-written `jax.jit`", target=_WITHIN, check=assert_close(1e-4))
    yield Race("float MLP", partial(f, x), [peer(partial(jax.jit(by_hand), f.parameters, x))], True)
    ours, theirs = (partial(gradient(apply), f.parameters, x) for apply in (f.apply, by_hand))
    yield Race("float MLP, gradient", ours, [peer(theirs)])


def overhead(ours: Callable[[], Array], bare: Callable[[], Array]) -> float:
    """The median difference in µs between two calls, each waited for, over interleaved samples."""
    np.testing.assert_array_equal(ours(), bare())

    def sample(call: Callable[[], Array]) -> float:
        start = time.perf_counter()
        for _ in range(_CALLS_PER_SAMPLE):
            call().block_until_ready()
        return (time.perf_counter() - start) / _CALLS_PER_SAMPLE * 1e6

    return statistics.median(sample(ours) - sample(bare) for _ in range(101))
