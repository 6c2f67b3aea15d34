"""The contract of `evaluate`, on each backend."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ir
from lower import sciml
from tests.lower.sciml.models import (
    as_data,
    call,
    dense,
    model,
    module,
    one_layer,
    perceptron,
    perceptron_arrays,
    perceptron_by_formula,
)

CASES = Path(__file__).parents[4] / "shared" / "conformance" / "sciml"
ARRAYS = perceptron_arrays(np.random.default_rng(0))
X = np.array([[0.5, -1.0], [2.0, 0.25]])
NUMPY, JAX = sciml.NumpyBackend(), sciml.JaxBackend()
array_backends = pytest.mark.parametrize("backend", [NUMPY, JAX], ids=["numpy", "jax"])


def observe(node, value):
    return value


@array_backends
def test_computes_in_float64_whatever_comes_in(backend):
    for given in (X.astype(np.float32), X.tolist(), jnp.asarray(X), [[1, 2], [3, 4]]):
        (y,) = sciml.evaluate(perceptron(), ARRAYS, [given], backend)
        assert type(y) is np.ndarray and y.dtype == np.float64 and y.flags.writeable
        np.testing.assert_allclose(y, perceptron_by_formula(np, ARRAYS, np.asarray(given, float)), rtol=1e-14)
    assert sciml.evaluate(perceptron(), ARRAYS, [X], sciml.JaxBackend("float32"))[0].dtype == np.float32


@array_backends
@pytest.mark.parametrize("on_node", [None, observe, lambda node, value: X])
def test_outputs_share_no_memory_with_inputs(backend, on_node):
    network = model(call("flat", "flatten", "x"), output=["x", "flat"])
    outputs = sciml.evaluate(network, {}, [X], backend, on_node)
    assert type(outputs) is tuple and len(outputs) == 2
    assert not any(np.shares_memory(output, X) for output in outputs)


@array_backends
def test_on_node_sees_and_replaces_each_value_on_every_call(backend):
    network, seen = perceptron(), []

    def hook(node, value):
        seen.append((node, type(value)))
        return np.ones((5, 3), int) if node.name == "tanh" else value

    for _ in range(2):
        (y,) = sciml.evaluate(network, ARRAYS, [X], backend, hook)
    assert all(
        node is each and kind is np.ndarray for (node, kind), each in zip(seen, network.forward[1:-1] * 2, strict=True)
    )
    np.testing.assert_allclose(y, np.full((5, 1), ARRAYS["second"]["weight"].sum() + ARRAYS["second"]["bias"]))
    with pytest.raises(ZeroDivisionError):
        sciml.evaluate(network, ARRAYS, [X], backend, lambda node, value: 1 / 0)
    with pytest.raises(ValueError, match=r"node 'tanh'.*got None"):
        sciml.evaluate(network, ARRAYS, [X], backend, lambda node, value: None)


def test_errors_surface_when_their_node_is_reached():
    seen = []
    with pytest.raises(sciml.UnsupportedLayerError):
        network = model(call("a", "tanh", "x"), call("b", "nothing", "a"), output="a")
        sciml.evaluate(network, {}, [X], NUMPY, lambda node, value: seen.append(node.name))
    assert seen == ["a"]
    network.forward.insert(2, network.forward.pop())
    np.testing.assert_array_equal(sciml.evaluate(network, {}, [X], NUMPY), [np.tanh(X)])


def test_the_slot_decides_between_reference_and_literal():
    nodes = call("tanh", "tanh", "x"), call("y", "gelu", "x", "tanh", inplace=True), call("z", "mul", "1e-1", "tanh")
    y, z = sciml.evaluate(model(*nodes, output=["y", "z"]), {}, [X], NUMPY)
    np.testing.assert_allclose(y, X / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (X + 0.044715 * X**3))))
    np.testing.assert_allclose(z, np.tanh(X) / 10)


@pytest.mark.parametrize("on_node", [None, observe])
def test_transforms_keep_the_traced_type(on_node):
    def loss(arrays, x):
        return sciml.evaluate(perceptron(), arrays, [x], JAX, on_node)[0].sum()

    def by_row(loss):
        return jax.jit(jax.vmap(jax.value_and_grad(loss), (None, 0)))(ARRAYS, X)

    ours, wanted = by_row(loss), by_row(lambda arrays, x: perceptron_by_formula(jnp, arrays, x).sum())
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, strict=True), ours, wanted)
    with jax.enable_x64(True):
        for dtype in (np.float32, np.float64, jnp.bfloat16):
            assert jax.eval_shape(lambda x: loss(ARRAYS, x), X.astype(dtype)).dtype == dtype
    np.testing.assert_allclose(jax.jit(lambda x: loss(ARRAYS, list(x)))(X), loss(ARRAYS, X), rtol=1e-5)
    with pytest.raises(ValueError, match="use JaxBackend"):
        jax.jit(lambda x: sciml.evaluate(perceptron(), ARRAYS, [x], NUMPY))(X)


@array_backends
def test_edits_are_never_missed(backend):
    network, arrays = model(call("y", "leaky_relu", "x", negative_slope=0.5)), pickle.loads(pickle.dumps(ARRAYS))
    assert sciml.evaluate(network, {}, [[-1.0]], backend)[0] == -0.5
    network.forward[1].kwargs["negative_slope"] = 0.25
    assert sciml.evaluate(network, {}, [[-1.0]], backend)[0] == -0.25

    view = arrays["second"]["bias"][:]
    arrays["second"]["bias"].flags.writeable = False
    for _ in range(4):
        view += 1
        np.testing.assert_allclose(
            sciml.evaluate(perceptron(), arrays, [X], backend)[0], perceptron_by_formula(np, arrays, X)
        )
    arrays = sciml.Network(perceptron(), ARRAYS).parameters
    for step in range(8):
        if step == 4:
            arrays["first"]["bias"] = jnp.ones(3)
        wanted = perceptron_by_formula(np, jax.tree.map(np.asarray, arrays), X)
        np.testing.assert_allclose(sciml.evaluate(perceptron(), arrays, [X], backend)[0], wanted)


def test_a_repeated_call_still_notices_what_changed():
    net = sciml.Network(perceptron(), ARRAYS)

    def run(x, backend=JAX):
        return sciml.evaluate(net.model, net.parameters, [x], backend)[0]

    for changed, dtype in [
        (lambda: run(X, sciml.JaxBackend("float32")), "f"),
        (lambda: jax.jit(lambda: run(X))(), "f"),
    ]:
        for scale in range(4):
            np.testing.assert_allclose(run(X * scale), perceptron_by_formula(np, ARRAYS, X * scale))
        assert changed().dtype == dtype
    assert run(X[0]).shape == (1,)


def test_compiles_once_for_each_network_and_shape(monkeypatch):
    graphs, runner = [], sciml.JaxBackend.runner
    monkeypatch.setattr(sciml.JaxBackend, "runner", lambda self, g, **kw: graphs.append(g) or runner(self, g, **kw))
    for size in (2, 3, 2, 3):
        sciml.evaluate(model(call("once", "sigmoid", "x")), {}, [np.zeros(size)], sciml.JaxBackend())
    assert len(graphs) == 2


def test_takes_any_records_with_the_attributes():
    data = as_data(perceptron())
    records = {
        key: [SimpleNamespace(**{k: v for k, v in item.items() if v}) for item in data[key]]
        for key in ("layers", "forward")
    }
    (y,) = sciml.evaluate(SimpleNamespace(nn_model_id="net", **records), ARRAYS, [X], NUMPY)
    np.testing.assert_allclose(y, perceptron_by_formula(np, ARRAYS, X))


def test_takes_petab_models():
    standard = pytest.importorskip("petab_sciml.standard.nn_model", reason="petab-sciml is not installed")
    (y,) = sciml.evaluate(standard.NNModel(**as_data(perceptron())), ARRAYS, [X], JAX)
    np.testing.assert_allclose(y, perceptron_by_formula(np, ARRAYS, X))


def test_norms_use_whichever_arrays_are_given():
    def norm(**arrays):
        network = one_layer("BatchNorm1d", {"num_features": 2, "eps": "0e0", "affine": False})
        return sciml.evaluate(network, {"layer": arrays}, [X], NUMPY)[0]

    np.testing.assert_allclose(norm(bias=[1, 2]), [[0, 1], [2, 3]])
    np.testing.assert_allclose(norm(running_mean=[1, 0], running_var=[4, 1]), (X - [1, 0]) / [2, 1])
    with pytest.raises(ValueError, match="both of running_mean and running_var"):
        norm(running_mean=[1, 0])


@pytest.mark.parametrize(
    ("network", "target"),
    [
        (one_layer("LSTM", {}), "LSTM"),
        (model(call("layer", "fft", "x")), "fft"),
        (model(call("layer", "relu", "x", True)), "relu"),
        (model(call("layer", "relu", input="x")), "relu"),
        (model(call("layer", "softmax", "x")), "softmax"),
        (model(call("layer", "softmax", "x", 0, dtype="float32")), "softmax"),
        (model(call("layer", "cat", ["x", "x"], axis=0)), "cat"),
        (model(module("layer", "x", "x"), layers=[("layer", "Flatten")]), "Flatten"),
    ],
)
def test_unsupported(network, target):
    with pytest.raises(sciml.UnsupportedLayerError, match=r"^Network 'net', node 'layer': ") as caught:
        sciml.evaluate(network, {}, [X], JAX)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.network, error.node, error.target) == ("net", "layer", target) and error.reason
    assert isinstance(error, NotImplementedError) and isinstance(error, ir.Error) and not isinstance(error, ValueError)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (model(call("y", "tanh", "x"), inputs=("x", "z")), "^Network 'net': expected 2 inputs"),
        (model(call("y", "tanh", "y")), "node 'y': no earlier node is named 'y'"),
        (model(call("y", "tanh", 1.0)), "node 'y': expected the name of a node, got 1.0"),
        (model(module("y", "x")), "node 'y': there is no layer 'y'"),
        (model(call("y", "softmax", "x", 2)), "node 'y': .*axis 2 is out of range"),
        (model(call("y", "gelu", "x", "fast")), "node 'y': approximate: expected one of"),
        (model(call("y", "flatten", "x", 1, 0)), "comes after end_dim"),
        (model(call("y", "size", "x", 0)), "an output must be an array"),
        (one_layer("Linear", dense(2, 3)), "lacks its array 'weight'"),
        (one_layer("MaxPool1d", {}), "kernel_size is missing"),
        (one_layer("MaxPool1d", {"kernel_size": 1, "return_indices": True}), "return_indices must be false"),
        (one_layer("MaxPool2d", {"kernel_size": 1}), "expected an input of rank 3, or 4"),
    ],
)
def test_value_errors(network, message):
    with pytest.raises(ValueError, match=message) as caught:
        sciml.evaluate(network, {}, [X], JAX)
    assert isinstance(caught.value, ir.Error)


@pytest.mark.parametrize("given", [None, [1, None], "1", [1j], [[1], [1, 2]], np.ma.masked_invalid([np.nan])])
def test_inputs_must_be_real_numbers(given):
    with pytest.raises(ValueError, match="node 'x'"):
        sciml.evaluate(model(call("y", "tanh", "x")), {}, [given], JAX)


def test_expressions_agree_with_numbers():
    sympy = pytest.importorskip("sympy", reason="sympy is not installed")
    names = [
        "tanh",
        "sigmoid",
        "relu",
        "relu6",
        "hardsigmoid",
        "hardswish",
        "selu",
        "silu",
        "mish",
        "softsign",
        "tanhshrink",
        "log_sigmoid",
        "hardtanh",
        "leaky_relu",
        "elu",
        "celu",
        "softplus",
        "gelu",
        "flatten",
    ]
    nodes = [call(name, name, "x") for name in names]
    nodes += [call("a", "softmax", "x", 0), call("b", "log_softmax", "x", 0), call("c", "gelu", "x", "tanh")]
    nodes.append(module("pair", "x", "relu"))
    network = model(*nodes, call("all", "cat", [node.name for node in nodes]), layers=[("pair", "Bilinear")])
    arrays, symbols = {"pair": {"weight": np.arange(8.0).reshape(2, 2, 2)}}, sympy.symbols("u v")
    (expressions,) = sciml.evaluate(network, arrays, [symbols], sciml.SympyBackend())
    for point in ([-0.5, 2.0], [7.0, -4.0], [820.0, -820.0]):
        wanted = sciml.evaluate(network, arrays, [point], NUMPY)[0]
        substituted = [float(each.subs(dict(zip(symbols, point, strict=True)))) for each in expressions]
        np.testing.assert_allclose(substituted, wanted, atol=1e-12)
    direct = sciml.evaluate(network, arrays, [[np.nan, 1]], sciml.SympyBackend())[0].astype(float)
    np.testing.assert_allclose(direct[:-8], sciml.evaluate(network, arrays, [[np.nan, 1]], NUMPY)[0][:-8], atol=1e-12)


def test_on_node_swaps_expressions_for_symbols():
    sympy = pytest.importorskip("sympy", reason="sympy is not installed")
    hidden, weight = sympy.symbols("h:3"), sympy.symbols("w:3")
    arrays = {**ARRAYS, "second": {"weight": [weight]}}

    def swap(node, value):
        return np.array(hidden) if node.name == "tanh" else value

    (y,) = sciml.evaluate(perceptron(), arrays, [sympy.symbols("u v")], sciml.SympyBackend(), swap)
    assert y.tolist() == [np.dot(hidden, weight)]
    with pytest.raises(sciml.UnsupportedLayerError, match="'MaxPool1d' is not supported: the sympy backend"):
        sciml.evaluate(one_layer("MaxPool1d", {"kernel_size": 1}), {}, [X], sciml.SympyBackend())


@pytest.mark.skipif(not CASES.is_dir(), reason=f"the PEtab SciML cases are not in {CASES}")
@pytest.mark.parametrize("backend", [NUMPY, pytest.param(JAX, marks=pytest.mark.slow)], ids=["numpy", "jax"])
def test_published_cases(backend):
    h5py, yaml = (pytest.importorskip(name, reason="needs the sciml extra") for name in ("h5py", "yaml"))

    def read(path, dataset):
        with h5py.File(path) as file:
            return file[dataset][()]

    checked = 0
    for path in sorted(CASES.glob("*/solutions.yaml")):
        case = yaml.safe_load(path.read_text())
        net = sciml.load(path.with_name(case["net_file"]), *(path.with_name(f) for f in case.get("net_ps", [])[:1]))
        if any(layer.layer_type == "AlphaDropout" for layer in net.model.layers):
            continue  # Its expected output is a mean in training mode, which evaluation mode does not give.
        inputs = [
            read(path.with_name(case[key][0]), "inputs/input0/data") for key in sorted(case) if "net_input" in key
        ]
        (y,) = sciml.evaluate(net.model, net.parameters, inputs, backend)
        wanted = read(path.with_name(case["net_output"][0]), "outputs/output0/data").astype(np.float64)
        np.testing.assert_allclose(y, wanted, 0, 1e-2 if "dropout" in case else 1e-3, err_msg=str(path), strict=True)
        checked += 1
    assert checked


def test_inputs_by_keyword():
    net = sciml.Network(model(call("y", "sub", "first", "second"), inputs=("first", "second")), {})
    assert net(second=1, first=3) == net(3, second=1) == net.apply({}, 3, second=1) == 2
    for inputs, named, message in [
        ((3,), {"secnod": 1}, "no input 'secnod'.*'second'"),
        ((3,), {"first": 1}, "'first' is given both"),
        ((), {"second": 1}, "'first' is missing"),
    ]:
        with pytest.raises(sciml.NetworkError, match=message):
            net(*inputs, **named)


def test_abs_is_flat_at_zero_and_stays_a_plain_expression():
    records = model(call("y", "abs", "x"))
    assert jax.vmap(jax.grad(sciml.Network(records, {})))(np.float32([-2, 0, 2])).tolist() == [-1, 0, 1]
    sympy = pytest.importorskip("sympy")
    x = sympy.Symbol("x", real=True)
    assert sciml.evaluate(records, {}, [[x]], sciml.SympyBackend())[0].tolist() == [abs(x)]
