"""A custom op, through the compiler, against its own kernel under `jax.jit`."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import ir
import lower
from benchmarks.harness import LEVEL, Peer, Race, assert_close


def attention(x: Array) -> Array:
    return jax.nn.softmax(x @ x.T / x.shape[1]) @ x


def rows() -> Iterator[Race]:
    with ir.op_scope():
        specs = {"inputs": ["x: float"], "outputs": ["y: float"], "shape_fn": ir.shape_functions.unchanged}
        op = lower.register_op("Attention", attention, **specs)
    yield race("register_op, attention 1024x256", op, (1024, 256), LEVEL)
    yield race("wrap, attention 1024x256", lower.wrap(attention), (1024, 256), LEVEL)
    yield race("register_op, attention 4x4 (the cost of a call)", op, (4, 4), None)


def race(name: str, op: object, shape: tuple[int, int], target: float | None) -> Race:
    x = jnp.asarray(np.random.default_rng(0).normal(size=shape), np.float32)
    ours, theirs = lower.compile(ir.trace(op, ir.f32[shape])), jax.jit(attention)
    return Race(name, lambda: ours(x), [Peer("`jax.jit`", lambda: theirs(x), target, assert_close(1e-5))])
