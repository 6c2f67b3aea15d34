"""The `f32` lowerings with derivatives of their own, against finite differences of the interpreter in `f64`."""

import jax
import numpy as np
import pytest

import ir
import lower
from ir import f32, f64, ops

SHAPES = (4, 3, 5), (3,), (3,)
CASES = {
    "var": lambda x, w, b: (x * w[:, None]).var([0, -1]) + b,
    "layer norm": lambda x, w, b: ops.layer_norm(x.mT, w, b),
    "batch norm": lambda x, w, b: ops.batch_norm(x, x.mean([0, 2]), x.var([0, 2]), w, b),
    "stored statistics": lambda x, w, b: ops.batch_norm(x, b, w * w + 1, w, b),
    "gelu": lambda x, w, b: (x.mT * w + b).gelu(),
}


def moved(point, direction, by):
    return [x + by * dx for x, dx in zip(point, direction, strict=True)]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("varied", [(0, 1, 2), (0,), (2,)])
def test_first_and_second_derivatives(name, varied):
    random = np.random.default_rng(0)
    point = [random.normal(size=shape).astype(np.float32) for shape in SHAPES]
    direction = [random.normal(size=shape) * (at in varied) for at, shape in enumerate(SHAPES)]
    exact, graph = (ir.trace(CASES[name], *(scalar[shape] for shape in SHAPES)) for scalar in (f64, f32))
    before, here, after = (ir.evaluate(exact, moved(point, direction, by)) for by in (-1e-4, 0.0, 1e-4))
    compiled, weights = lower.compile(graph), random.normal(size=here.shape)

    def along(t):
        return compiled(*(x + t * direction[at] if at in varied else x for at, x in enumerate(point)))

    def total(t):
        return (along(t) * weights).sum()

    forward, second = jax.jit(lambda t: (jax.jacfwd(along)(t), jax.grad(jax.grad(total))(t)))(0.0)
    np.testing.assert_allclose(forward, (after - before) / 2e-4, 1e-3, 1e-4)
    np.testing.assert_allclose(second, ((after - 2 * here + before) * weights).sum() / 1e-8, 1e-3, 1e-3)


LAYERS = {
    "layer norm": ops.layer_norm,
    "batch norm": lambda x, w, b: ops.batch_norm(x, x.mean([0]), x.var([0]), w, b),
    "gelu": lambda x, w, b: (x + b).gelu(),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_gradient_keeps_one_large_array_for_each_layer(name):
    shapes = (512, 256), (256,), (256,), (256, 256)

    def arrays(depth):
        def network(x, w, b, mixing):
            for _ in range(depth):
                x = LAYERS[name](x @ mixing, w, b)
            return x.square().sum()

        compiled = lower.compile(ir.trace(network, *(f32[shape] for shape in shapes)))
        given = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
        memory = jax.jit(jax.grad(compiled, (0, 1))).lower(*given).compile().memory_analysis()
        return memory.temp_size_in_bytes / (4 * 512 * 256)

    assert (arrays(8) - arrays(4)) / 4 < 1.1


@pytest.mark.parametrize("name", LAYERS)
def test_a_gradient_for_the_bias_alone_under_shard_map(name):
    x, w = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32), np.ones(3, np.float32)
    compiled = lower.compile(ir.trace(LAYERS[name], f32[4, 3], f32[3], f32[3]))
    mesh, rows, whole = jax.sharding.Mesh(jax.devices()[:1], "d"), jax.P("d"), jax.P()
    divided = jax.shard_map(compiled, mesh=mesh, in_specs=(rows, whole, whole), out_specs=rows)
    found, wanted = (jax.grad(lambda b, f=f: (f(x, w, b) ** 2).sum())(w) for f in (divided, compiled))
    np.testing.assert_allclose(found, wanted, 1e-5)
