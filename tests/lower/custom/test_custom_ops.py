import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir
import lower
from ir.core.registry.operation import Effect

X = np.array([1.0, -2.0, 3.0], np.float32)
SAME = {"attrs": ["T: type"], "inputs": ["x: T"], "outputs": ["y: T"], "shape_fn": ir.shape_functions.unchanged}


def both(graph, *inputs):
    compiled, reference = lower.compile(graph)(*inputs), ir.evaluate(graph, inputs)
    jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-6, strict=True), compiled, reference)
    return compiled


def test_attributes_reach_the_kernel_and_survive_saving(tmp_path):
    attrs = ["T: {float, double}", "lambda: float = 2", "op: {'a', 'b'} = 'a'", "name: shape", "U: type = DT_INT32"]
    attrs.append("w: tensor = { dtype: DT_FLOAT tensor_shape { dim { size: 3 } } float_val: [1, 2] }")

    @lower.register_op("Square", attrs=attrs, inputs=["x: T"], outputs=["y: U"])
    def square(x, *, lambda_, op, name, U, w):
        return (x * lambda_ * w * (op == "b")).reshape(name).astype(U)

    graph = ir.trace(lambda x: x.graph.custom_op("Square", [x], op="b", name=[-1, 1], **{"lambda": 3}), ir.f32[3])
    ir.save(graph, tmp_path / "g.ir")
    loaded = ir.load(tmp_path / "g.ir")
    assert str(loaded) == str(graph)
    assert_array_equal(both(loaded, X), np.array([[3], [-12], [18]], np.int32), strict=True)
    for keywords, message in ({"T": ir.f32}, "inferred"), ({}, "'name' is missing"), ({"op": "c"}, "one of 'a', 'b'"):
        with pytest.raises(ir.GraphError, match=message):
            ir.trace(lambda x, keywords=keywords: square(x, **keywords), ir.f32[3])


def test_lists_and_inference():
    specs = {"inputs": ["xs: N * T", "rest: L"], "outputs": ["total: T", "same: L"]}
    attrs = ["N: int >= 0", "T: type = DT_FLOAT", "L: list(type)"]
    op = lower.register_op("Mix", lambda xs, rest, *, T: (sum(xs, jnp.zeros((), T)), rest), attrs=attrs, **specs)
    graph = ir.trace(lambda x, i: (op([x, 1], [i, x]), x.graph.custom_op(op, [[], [i]])), ir.f32["n"], ir.i8)
    assert str(graph.get_output_node().type) == "((f32[n], (i8, f32[n])), (f32, (i8,)))"
    assert_array_equal(both(graph, X, 1)[0][0], X + 1)
    with pytest.raises(ir.GraphError, match="makes T f32, but input 'xs' makes it i8"):
        ir.trace(lambda x, i: op([x, i], [i]), ir.f32, ir.i8)


def test_a_constant_that_the_shape_function_reads_is_static():
    specs = {"inputs": ["shape: int32"], "outputs": ["y: float"]}
    op = lower.register_op(
        "Fill",
        lambda shape: jnp.ones(shape),
        shape_fn=lambda c: c.set_output(0, c.make_shape_from_shape_tensor(0)),
        **specs,
    )
    assert both(ir.trace(lambda: op([2, 3]))).shape == (2, 3)


def test_function_attributes():
    op = lower.register_op("Twice", lambda x, *, f: f(f(x)), **{**SAME, "attrs": ["T: type", "f: func"]})
    inner = ir.trace(lambda x: x * x, ir.f32["m"])
    assert_array_equal(both(ir.trace(lambda x: op(x, f=inner), ir.f32["n"]), X), X**4)


def test_refusals():
    wrong = lower.register_op("Wrong", lambda x: x[1:], **SAME)
    with pytest.raises(ir.DefinitionError, match=r"Wrong.*expected f32\[3\] for the output 'y', got f32\[2\]"):
        lower.compile(ir.trace(wrong, ir.f32[3]))(X)
    for name in "Wrong", "Add", "Input":
        with pytest.raises(ir.DefinitionError, match="already registered"):
            lower.register_op(name, lambda x: x, **SAME)
    with pytest.raises(ir.DefinitionError, match="must take"):
        lower.register_op("Arity", lambda x, y: x, **SAME)
    for number, spec in enumerate(["x: Ref(float)", "x: string"]):
        with pytest.raises(ir.UnsupportedError):
            ir.trace(lower.register_op(f"Arity{number}", lambda x: None, inputs=[spec]), ir.f32)


def test_scopes_keep_old_nodes_apart():
    old = lower.register_op("Step", lambda x: x + 1, **SAME)
    with ir.op_scope():
        new = lower.register_op("Step", lambda x: x + 2, **SAME)
        assert both(ir.trace(lambda x: (old(x), new(x), x.graph.custom_op("Step", [x])), ir.f32), 0.0) == (1, 2, 2)


def test_deprecation(recwarn):
    op = lower.register_op("Old", lambda x: x, deprecated=(2, "use New"), **SAME)
    op(op(ir.create_context(1).create_graph().input(ir.f32)))
    assert [(warning.filename, "use New" in str(warning.message)) for warning in recwarn] == [(__file__, True)]
    with pytest.raises(ir.GraphError, match="use New"):
        op(ir.create_context(2).create_graph().input(ir.f32))


def test_flags_steer_the_optimiser():
    specs = {"inputs": ["a: float", "b: float"], "outputs": ["y: float"]}
    ops = [lower.register_op(f.title(), jnp.add, **{f: True}, **specs) for f in ("commutative", "stateful")]
    graph = ir.trace(lambda a, b: ([ops[1](a, b), ops[1](a, b)], (ops[0](a, b), ops[0](b, a)))[1], ir.f32, ir.f32)
    names = [node.op for node in ir.optimize(graph).graph.get_nodes()]
    assert (names.count("Commutative"), names.count("Stateful")) == (1, 2)


def test_kernels_see_the_users_x64_setting():
    def kernel(x):
        noise = jax.random.normal(jax.random.key(0), x.shape)
        looped = jax.lax.fori_loop(0, 3, lambda i, y: y + i, x)
        return x * np.full(3, 0.1) + jnp.zeros(3), jnp.argmax(x), jnp.argsort(x), noise, looped, jnp.searchsorted(x, 2)

    graph = ir.trace(lambda x, wide: (lower.wrap(kernel)(x), lower.wrap(lambda w: w + 1)(wide)), ir.f32[3], ir.i64)
    narrow, wide = both(graph, X, 2**40)
    jax.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), narrow, jax.jit(kernel)(X))
    assert wide == 2**40 + 1


def test_gradients_and_platforms():
    options = {"gradient": lambda g, y, x: g * 7, "platforms": {"cpu": lambda x: x * 2, "gpu": lambda x: x * 3}}
    function = lower.compile(ir.trace(lower.register_op("Odd", lambda x: x, **options, **SAME), ir.f32))
    assert jax.value_and_grad(jax.jit(function))(1.0) == (2, 7)


def test_subgraph_ops():
    built, negate = [], ir.trace(lambda x: -x, ir.f32["m"])

    def build(x):
        built.append(x.type)
        total = sum(x[i] for i in range(x.shape[0]))
        return x.graph.call(negate, [x.graph.assert_("positive", total > 0, x)])

    op = lower.register_op("Guard", build=build, **SAME)
    graph = ir.trace(lambda x: (op(x), op(x + 1)), ir.f32["n"])
    assert Effect.FAILS in graph.effects
    five = np.arange(5, dtype=np.float32)
    assert_array_equal(both(graph, five)[0], -five)
    assert built.count(ir.f32[5]) == 1
    with pytest.raises(ir.RunError, match=r"Guard.*positive"):
        lower.compile(graph)(-five)
    swap = lower.register_op("Swap", build=lambda pair, *, by=1: (pair[1] * by, pair[0]))
    assert ir.evaluate(ir.trace(lambda p: swap(p, by=2), ir.tuple_type([ir.i8, ir.u8])), [(1, 2)]) == (4, 1)


def test_host_callbacks():
    op = lower.register_op("Next", numpy=lambda x: x + 1, **SAME)
    assert lower.compile(ir.trace(op, ir.i64))(2**40) == 2**40 + 1
    function = lower.compile(ir.trace(op, ir.f32))
    assert_array_equal(jax.vmap(function)(X), X + 1)
    with pytest.raises(ir.UnsupportedError, match=r"Next.*gradient="):
        jax.grad(function)(1.0)
    with pytest.raises(ir.UnsupportedError, match=r"Next.*exported"):
        jax.export.export(jax.jit(function))(1.0)
    exp = lower.register_op("Grow", numpy=np.exp, gradient=lambda g, y, x: g * y, **SAME)
    assert_allclose(jax.grad(jax.grad(lower.compile(ir.trace(exp, ir.f32))))(1.0), np.e, 1e-6)


def test_stateful_callbacks_keep_their_order_and_stop_at_a_failure():
    seen = []

    def log(x):
        seen.append(1 / int(x))

    op = lower.register_op("Log2", numpy=log, inputs=["x: int32"], stateful=True)

    def body(x):
        op(x), op(x)
        op(x.graph.assert_("small", x < 3, x + 1))
        return x

    function = lower.compile(ir.trace(body, ir.i32))
    for value, message in (0, "Log2.*ZeroDivisionError"), (4, "small"):
        with pytest.raises(ir.RunError, match=message):
            function(value)
    function(1)
    assert seen == [0.25, 0.25, 1, 1, 0.5]
    with pytest.raises(ir.UnsupportedError, match=r"Log2.*stateful"):
        jax.vmap(function)(np.ones(2, np.int32))


def test_check_op():
    right = lower.register_op("Right", jnp.sin, numpy=np.sin, gradient=lambda g, y, x: g * jnp.cos(x), **SAME)
    assert lower.testing.check_op(right, X) == list(lower.testing.CHECKS)
    wrong = lower.register_op("Wrong", jnp.sin, numpy=np.cos, gradient=lambda g, y, x: g * y, **SAME)
    with pytest.raises(lower.testing.OpCheckError, match=r"Wrong.*\n  numpy: .*\n  gradient: [^\n]*$"):
        lower.testing.check_op(wrong, X)
    with pytest.raises(lower.testing.OpCheckError, match="shapes: "):
        lower.testing.check_op(lower.register_op("Short", lambda x: x[1:], **SAME), X)


def test_plugins(tmp_path):
    source = "import lower\nlower.register_op({!r}, lambda x: x, inputs=['x: float'], outputs=['y: float'])\n"
    for name in "Installed", "Named", "Unasked":
        (tmp_path / f"{name.lower()}.py").write_text(source.format(name))
    (package := tmp_path / "installed-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: installed\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[lower.ops]\ninstalled = installed\n")
    environment = {**os.environ, "PYTHONPATH": str(Path(ir.__file__).parent.parent)}
    command = [sys.executable, "-m", "lower", "ops", "--plugin", "named"]
    listing = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True).stdout
    assert [name in listing for name in ("Installed", "Named", "Unasked")] == [True, True, False]


def test_narrowing_and_transforms_with_x64_off():
    specs = {"attrs": ["T: type", "U: type = DT_INT64"], "inputs": ["x: T"], "outputs": ["y: T", "at: U"]}
    op = lower.register_op("Peak", lambda x, *, U: (x.max(), x.argmax().astype(U)), **specs)
    graph = ir.trace(op, ir.f64["n"])
    assert [array.dtype for array in both(graph, X)] == [np.float64, np.int64]
    function = lower.compile(graph, x32=True)
    assert_array_equal(jax.vmap(jax.grad(jax.jit(lambda x: function(x)[0])))(X[None]), [[0, 0, 1]])


def test_a_cell_that_registers_an_op_can_run_again():
    notebook = {"lower": lower, "SAME": SAME}
    for factor in 2, 3:
        exec(
            compile(f"op = lower.register_op('Cell', lambda x: x * {factor}, **SAME)", f"<{factor}>", "exec"), notebook
        )
        assert_array_equal(both(ir.trace(lambda x: x.graph.custom_op("Cell", [x]), ir.f32[3]), X), X * factor)
