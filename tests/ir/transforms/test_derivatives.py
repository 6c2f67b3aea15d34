"""`ir.grad` and its kin, beside JAX's transforms of the compiled graph and beside finite differences.

`python -m tests.ir.transforms.test_derivatives FIRST COUNT` tries other random graphs.
"""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ir
import lower
from ir import f32, f64, i32, ops
from ir.core.registry.operation import Effect
from tests.support.engines import both_engines
from tests.support.open_graphs import TYPES, random_graph, random_inputs
from tests.support.trees import assert_trees_equal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def compared(seed):
    """Gives whether the graph had derivatives to compare."""
    model, inputs = random_graph(seed, steps=4), random_inputs(seed, {"n": 6, "m": 4})
    inner = ir.trace(lambda *given: sum(each.sin().sum() for each in model(*given)), *TYPES)
    try:
        if not np.isfinite(ir.evaluate(inner, inputs, key=0)) or Effect.RANDOM in inner.effects:
            return False
    except (ir.InputError, ir.RunError):
        return False
    point = (inner.parameters["w"], *inputs[:4])
    direction = tuple(np.random.default_rng(seed).normal(size=np.shape(each)) for each in point)

    def derivatives(transforms, loss, point, direction):
        gradient = transforms.grad(loss)
        return (
            gradient(point),
            transforms.jvp(loss, (point,), (direction,))[1],
            transforms.jvp(gradient, (point,), (direction,))[1],
        )

    def build(indices, point, direction):
        return derivatives(ir, lambda p: inner(*p[1:], indices, parameters={"w": p[0]}), point, direction)

    graph = ir.trace(build, TYPES[4], *[(f64[3], *TYPES[:4])] * 2)
    found = jax.device_get(lower.compile(graph)(inputs[4], point, direction))
    with jax.enable_x64(True):
        function = lower.compile(inner)
        expected = jax.jit(
            lambda *given: derivatives(jax, lambda p: function.apply({"w": p[0]}, *p[1:], inputs[4]), *given)
        )
        assert_trees_equal(found, jax.device_get(expected(point, direction)), slack=1e5)

    def moved(by):
        w, *floats = (x + by * d for x, d in zip(point, direction, strict=True))
        return ir.evaluate(inner.with_parameters({"w": w}), [*floats, inputs[4]])

    slope = (moved(1e-6) - moved(-1e-6)) / 2e-6
    np.testing.assert_allclose([found[1], sum(map(np.vdot, found[0], direction))], slope, 1e-4, 1e-5)

    poison = {"indices": 2**31 - 1, "point": np.nan, "direction": np.nan}
    padded = lower.compile(graph, buckets={"n": [9], "m": [7]}, pad_values=poison)
    assert_trees_equal(jax.device_get(padded(inputs[4], point, direction)), found, slack=1e6)
    return True


def test_random_graphs():
    assert sum(map(compared, range(2))) >= 1


@pytest.mark.slow
@pytest.mark.parametrize("first", range(2, 82, 20))
def test_more_random_graphs(first):
    assert sum(map(compared, range(first, first + 20))) >= 5


@both_engines
def test_any_order(engine):
    def build(x):
        first = ir.grad(lambda t: t.sin() * t)
        return first(x), ir.grad(first)(x), ir.grad(ir.grad(first))(x)

    s, c = np.sin(0.7), np.cos(0.7)
    np.testing.assert_allclose(engine(ir.trace(build, f64))(0.7), [c * 0.7 + s, 2 * c - 0.7 * s, -3 * s - 0.7 * c])


@both_engines
def test_an_inner_derivative_does_not_confuse_an_outer_variable_with_its_own(engine):
    graph = ir.trace(ir.grad(lambda x: x * ir.grad(lambda y: x + y)(x)), f32)
    assert engine(graph)(5.0) == 1


@both_engines
def test_structures_aux_and_argnums(engine):
    def loss(weights, x, scale):
        y = x @ weights["w"] + weights["b"][0]
        return (y * y).sum() * scale, {"count": (y > 0).astype(np.int32).sum()}

    given = {"w": np.float32([1, -2]), "b": [np.float32(0.5)]}, np.float32([[1, 2], [3, 1]]), np.float32(2)
    (value, aux), (slopes, by_scale) = jax.value_and_grad(loss, (0, 2), has_aux=True)(*given)
    graph = ir.trace(ir.value_and_grad(loss, (0, 2), has_aux=True), *given)
    assert [node.name for node in graph.inputs] == ["weights", "x", "scale"]
    assert_trees_equal(engine(graph)(*given), ((value, aux), (slopes | {"b": tuple(slopes["b"])}, by_scale)))


@both_engines
def test_a_pull_back_can_be_used_twice_and_sees_the_draws_of_its_value(engine):
    def build(x):
        y, pull = ir.vjp(lambda t: t * ops.random_normal(type=t.type), x)
        return y, pull(ops.ones(x.type))[0], pull(2 * x)[0]

    noise, once, twice = engine(ir.trace(build, f32[5]))(np.ones(5), key=3)
    assert len(set(noise.tolist())) == 5
    assert_trees_equal((once, twice), (noise, 2 * noise))


def test_both_engines_draw_alike_inside_a_gradient():
    graph = ir.trace(
        lambda x: ir.grad(lambda t: t.dropout(training=True).sum())(x) + ops.random_uniform(type=x.type), f32[9]
    )
    assert_trees_equal(lower.compile(graph)(np.ones(9), key=1), ir.evaluate(graph, [np.ones(9)], key=1))


@both_engines
def test_a_check_inside_a_gradient_names_its_node(engine):
    graph = ir.trace(ir.grad(lambda table, k: table[k].sum()), f32[3], i32["n"])
    assert engine(graph)(np.ones(3), [2, 2]).tolist() == [0, 0, 2]
    with pytest.raises(ir.RunError, match=r"Gather, test_derivatives.py.*7"):
        engine(graph)(np.ones(3), [7])


@both_engines
def test_through_message_passing_and_custom_gradients(engine):
    with ir.op_scope():
        specs = {"inputs": ["x: float"], "outputs": ["y: float"], "shape_fn": ir.shape_functions.unchanged}
        rounded = lower.register_op("Rounded", jnp.round, gradient=lambda slope, y, x: slope * 3, **specs)
        cube = lower.wrap(lambda x: x**3)

    def sent(x):
        return ops.send_u_recv(cube(rounded(x)), np.int32([0, 0, 1]), np.int32([1, 2, 2])).sum()

    graph = ir.trace(lambda x: (ir.grad(sent)(x), ir.jvp(sent, (x,), (x * 0 + 1,))[1]), f32[3, 1])
    slopes, along = engine(graph)([[1.2], [1.9], [5.0]])
    assert (slopes.ravel().tolist(), along) == ([18, 36, 0], 54)


def training_step(weights, x):
    loss, slopes = ir.value_and_grad(lambda w: ((x @ w).tanh() @ w).square().mean())(weights)
    return weights - 0.1 * slopes, loss


@pytest.fixture(scope="module")
def step():
    graph = ir.trace(training_step, f32[4, 4], f32["n", 4])
    given = [np.random.default_rng(0).normal(size=(rows, 4)).astype(np.float32) / 2 for rows in (4, 5)]
    return graph, given, ir.evaluate(graph, given)


def test_a_step_saves_optimises_and_exports(step, tmp_path):
    graph, given, expected = step
    ir.save(graph, tmp_path / "step.ir")
    assert ir.fingerprint(ir.load(tmp_path / "step.ir")) == ir.fingerprint(graph)
    assert_trees_equal(ir.evaluate(ir.optimize(graph).graph, given), expected)
    lower.export(graph, tmp_path / "step.lowered")
    assert_trees_equal(lower.load_exported(tmp_path / "step.lowered")(*given), expected)


def test_half_precision_reaches_the_body(step):
    graph, given, expected = step
    half = ir.precision.to_half(graph, "bf16")
    assert {x.scalar for each in half.reachable_graphs() for x in each.get_nodes() if x.op == "Matmul"} == {ir.bf16}
    assert_trees_equal(ir.evaluate(half, given), expected, slack=2000)


def test_the_interpreter_differentiates_where_lower_was_not_imported():
    code = "import ir, sys; g = ir.trace(ir.grad(lambda x: x * x), ir.f32)"
    code += "; print('jax' in sys.modules, ir.evaluate(g, [3]))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False 6.0\n"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, k: ir.grad(lambda t: t)(x), "must give a float scalar, got f32.3."),
        (lambda x, k: ir.grad(lambda t: t.cast(f32).sum())(k), "argument 0 must hold only floats"),
        (lambda x, k: ir.grad(ops.sum, argnums=1)(x), "among 1 argument"),
        (lambda x, k: ir.grad(ops.sum, has_aux=True)(x), "must give a pair"),
        (lambda x, k: ir.jvp(ops.sin, (x,), (x[:2],)), "tangents must have the operands' types"),
        (lambda x, k: ir.vjp(ops.sin, x)[1](x[:2]), "cotangent must have the value's type"),
    ],
)
def test_a_derivative_without_a_meaning_is_refused(build, message):
    with pytest.raises(ir.GraphError, match=message):
        ir.trace(build, f32[3], i32[3])


@both_engines
def test_a_loop_without_a_bound_has_no_gradient(engine):
    graph = ir.trace(ir.grad(lambda x: ops.while_loop(lambda s: s > 1, lambda s: s / 2, x)), f32)
    with pytest.raises(ir.Error, match="max_steps"):
        engine(graph)(5.0)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(f"compared {sum(map(compared, range(first, first + count)))} graphs")
