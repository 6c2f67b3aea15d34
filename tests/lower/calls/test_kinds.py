"""Every kind of model offers the same things, with the same meaning, in Python and on the command line.

Each kind holds one function: a linear layer, a batch norm with stored statistics, and a tanh.
"""

import copy
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml

pytest.importorskip("onnx")

import onnx

import ir
import lower
import lower.onnx
from ir import f32, ops
from lower import sciml
from lower.calls import dispatch
from lower.cli import main
from tests.lower.onnx.building import parse
from tests.lower.sciml import models
from tests.support.compilations import compilations

random = np.random.default_rng(0)
STORED = {
    "dense.weight": random.normal(size=(3, 3)).astype(np.float32),
    "dense.bias": random.normal(size=3).astype(np.float32),
    "norm.weight": random.normal(size=3).astype(np.float32),
    "norm.bias": random.normal(size=3).astype(np.float32),
    "norm.running_mean": random.normal(size=3).astype(np.float32),
    "norm.running_var": random.uniform(1, 2, size=3).astype(np.float32),
}
BUFFERS = [name for name in STORED if "running" in name]
TRAINED = [name for name in STORED if name not in BUFFERS]
X = random.normal(size=(4, 3)).astype(np.float32)


def formula(x, changed={}, xp=np):  # noqa: B006
    w, b, scale, shift, mean, variance = (STORED | changed).values()
    return xp.tanh((x @ w.T + b - mean) / xp.sqrt(variance + 1e-5) * scale + shift)


def nested(flat):
    layers = {}
    for key, array in flat.items():
        layer, name = key.split(".")
        layers.setdefault(layer, {})[name] = array
    return layers


def flat(arrays):
    leaves = jax.tree.flatten_with_path(dict(arrays))[0]
    return {".".join(step.key for step in path): leaf for path, leaf in leaves}


def graph():
    def build(x):
        w, b, scale, shift, mean, variance = (
            x.graph.parameter(name, value, trainable=name in TRAINED) for name, value in STORED.items()
        )
        return ((ops.linear(x, w, b) - mean) / (variance + 1e-5).sqrt() * scale + shift).tanh()

    return ir.trace(build, f32["batch", 3])


def onnx_model():
    names = [f'"{name}"' for name in STORED]
    steps = f"h = Gemm<transB=1>(x, {', '.join(names[:2])}) n = BatchNormalization(h, {', '.join(names[2:])})"
    return parse(f"g (float[batch,3] x) => (float[batch,3] y) {{ {steps} y = Tanh(n) }}", **STORED)


def network_records():
    layers = [("dense", "Linear", models.dense(3, 3)), ("norm", "BatchNorm1d", {"num_features": 3})]
    steps = models.module("dense", "x"), models.module("norm", "dense"), models.call("y", "tanh", "norm")
    records = models.model(*steps, layers=layers)
    records.buffers = nested({name: STORED[name] for name in BUFFERS})
    return records


def network(**options):
    trained = nested({name: STORED[name] for name in TRAINED})
    return sciml.Network(network_records(), trained, **{"dtype": np.float32} | options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    ir.save(graph(), folder / "model.ir")
    onnx.save(onnx_model(), folder / "model.onnx")
    lower.export(graph(), folder / "model.lowered", platforms=[jax.default_backend()], gradient=True)
    (folder / "model.yaml").write_text(yaml.safe_dump(models.as_data(network_records())))
    network().save(folder / "arrays.hdf5")
    np.save(folder / "x.npy", X)
    return folder


@dataclass
class Kind:
    load: object
    layout: object = dict
    """Turns arrays by their flat names into the layout of `parameters`."""


@pytest.fixture(params=["graph", "onnx", "network", "artifact", "relowered"])
def kind(request, folder):
    def artifact(**options):
        relower = request.param == "relowered" or not options.keys().isdisjoint(FIXED_BY_EXPORT)
        return lower.load_exported(folder / "model.lowered", relower=relower, **options)

    return {
        "graph": Kind(lambda **options: lower.compile(graph(), **options)),
        "onnx": Kind(lambda **options: lower.onnx.load(folder / "model.onnx", **options)),
        "network": Kind(network, nested),
    }.get(request.param, Kind(artifact))


def output(result):
    (y,) = jax.tree.leaves(result)
    return y


def assert_gives(result, wanted, tolerance=1e-5):
    np.testing.assert_allclose(output(result), wanted, tolerance, tolerance)


def test_calls_take_inputs_by_position_and_by_name(kind):
    f = kind.load()
    assert_gives(f(X), formula(X))
    assert_gives(f(x=X[:1].tolist(), key=0), formula(X[:1]))
    assert_gives(jax.jit(f)(X), formula(X))
    with pytest.raises(ir.Error, match="'y'"):
        f(y=X)


def test_a_model_is_called_on_nodes_and_differentiated_in_their_graph(kind):
    f = kind.load().with_parameters(kind.layout({"norm.bias": STORED["norm.bias"] + 1}))
    outer = ir.trace(lambda x: output(f(x, prefix="inner.")), X)
    assert sorted(outer.parameters) == sorted(f"inner.{name}" for name in TRAINED)
    assert_gives(ir.evaluate(outer, [X]), formula(X, {"norm.bias": STORED["norm.bias"] + 1}))
    slopes = ir.trace(ir.grad(lambda weights, x: output(f.apply(weights, x)).sum()), f.parameters, X)
    expected = jax.grad(lambda weights: output(f.apply(weights, X)).sum())(f.parameters)
    jax.tree.map(assert_gives, lower.compile(slopes)(f.parameters, X), expected)


def test_parameters_and_buffers(kind):
    f = kind.load()
    jax.tree.map(np.testing.assert_array_equal, flat(f.parameters), {name: STORED[name] for name in TRAINED})
    jax.tree.map(np.testing.assert_array_equal, flat(f.buffers), {name: STORED[name] for name in BUFFERS})
    changed = {"dense.bias": np.ones(3, np.float32)}
    f.parameters = kind.layout(flat(f.parameters) | changed)
    assert_gives(f(X), formula(X, changed))


def test_apply_takes_buffers_too_and_has_a_gradient(kind):
    f, changed = kind.load(), {"norm.running_mean": np.ones(3, np.float32), "dense.bias": np.zeros(3, np.float32)}
    assert_gives(f.apply(kind.layout(flat(f.parameters) | changed), X), formula(X, changed))
    found = jax.grad(lambda parameters: output(f.apply(parameters, X)).sum())(f.parameters)
    wanted = jax.grad(lambda parameters: formula(X, parameters, jnp).sum())(flat(f.parameters))
    jax.tree.map(assert_gives, flat(found), wanted)
    with pytest.raises(ir.Error, match="start from"):
        f.apply({}, X)


@pytest.mark.parametrize("name", ["dense.bias", "norm.running_mean"])
def test_with_parameters_replaces_some_and_leaves_the_original(kind, name):
    f, changed = kind.load(), {name: np.ones(3, np.float32)}
    f(X)
    g = f.with_parameters(kind.layout(changed))
    assert type(g) is type(f)
    assert_gives(g(X), formula(X, changed))
    assert_gives(f(X), formula(X))
    assert np.all((flat(g.parameters) | flat(g.buffers))[name] == 1)
    for wrong in {"dense.bais": np.ones(3)}, {name: np.ones(2)}:
        with pytest.raises(ir.Error):
            f.with_parameters(kind.layout(wrong))


def test_new_trained_values_and_copies_compile_nothing(kind):
    f, changed = kind.load(), {"dense.bias": np.ones(3, np.float32)}
    f(X)
    with compilations() as events:
        assert_gives(f.with_parameters(kind.layout(changed))(X), formula(X, changed))
        assert_gives(copy.copy(f)(X), formula(X))
    assert not events
    assert_gives(copy.deepcopy(f)(X), formula(X))


def test_warmup_buckets_and_strict(kind):
    f = kind.load(buckets={"batch": [2, 4]}, pad_values=0, strict=True)
    f.warmup()
    with compilations() as events:
        for rows in 1, 2, 3, 4:
            assert_gives(f(X[:rows]), formula(X[:rows]))
    assert not events
    with pytest.raises(ir.InputError, match="strict=True"):
        f(np.tile(X, (2, 1)))
    f.warmup(batch=8)
    assert output(f(np.tile(X, (2, 1)))).shape == (8, 3)


def test_the_busy_size_outlives_rare_ones(kind, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_SIGNATURES", 2)
    f = kind.load()
    f(X)
    for rows in 1, 2, 3:
        f(X[:rows])
        with compilations() as events:
            f(X)
        assert not events
    with compilations() as events:
        f(X[:1])
    assert events


def test_lower_and_jaxpr_take_values_and_types(kind):
    f = kind.load()
    assert "tensor<4x3xf32>" in f.lower(X).as_text()
    assert f.lower(x=f32[5, 3]).compile().cost_analysis()["flops"] > 0
    assert f.jaxpr(f32[5, 3]).out_avals[0].shape == (5, 3)
    with pytest.raises(ir.InputError, match="expected sizes"):
        f.lower(f32["batch", 3])


FIXED_BY_EXPORT = {
    "dtype": "bf16",
    "precision": "default",
    "x32": True,
    "optimize": False,
    "patterns": [],
    "fast_math": True,
}


@pytest.mark.parametrize(("option", "value"), [*FIXED_BY_EXPORT.items(), ("device", "cpu"), ("checks", "off")])
def test_options_keep_the_value(kind, option, value):
    f = kind.load(**{option: value})
    assert_gives(f(X), formula(X), 0.05 if option in ("dtype", "precision") else 1e-5)
    text = f.lower(X).as_text()
    assert ("bf16" in text) == (option == "dtype")
    assert ("HIGHEST" in text) == (option != "precision") or option == "dtype"


@pytest.mark.parametrize("option", FIXED_BY_EXPORT)
def test_an_artifact_takes_what_export_fixed_only_when_lowered_again(folder, option):
    with pytest.raises(ir.InputError, match="relower=True"):
        lower.load_exported(folder / "model.lowered", **{option: FIXED_BY_EXPORT[option]})


def test_status(kind):
    f = kind.load(checks="status")
    result, status = f(X)
    f.raise_if_failed(status)
    assert_gives(result, formula(X))


def test_patterns_run(kind):
    @ir.pattern("Tanh(x)")
    def straighten(x):
        return x

    assert_gives(jnp.tanh(output(kind.load(patterns=[straighten])(X))), formula(X))


@pytest.mark.parametrize("label", ["x", 0])
def test_donate(kind, label):
    x = jnp.asarray(X)
    assert_gives(kind.load(donate=[label])(x), formula(X))
    assert x.is_deleted()
    with pytest.raises(ir.InputError, match="donate: there is no input 1"):
        kind.load(donate=[1])


def test_mesh(kind):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("data",))
    f = kind.load(mesh=mesh, shardings={"x": jax.P("data"), "dense.bias": jax.P()})
    assert_gives(f(X), formula(X))
    assert '"data"' in f.lower(X).as_text()


def test_cache(kind, tmp_path):
    kind.load(cache=tmp_path)(X)
    f = kind.load(cache=tmp_path)
    with compilations() as events:
        assert_gives(f(X), formula(X))
    assert not events


@pytest.mark.parametrize("signatures", [[{"batch": 4}], [[f32[4, 3]]]])
def test_export_takes_the_current_parameters(kind, tmp_path, signatures):
    f, changed = kind.load(), {"dense.bias": np.ones(3, np.float32)}
    f.parameters = kind.layout(flat(f.parameters) | changed)
    lower.export(f, tmp_path / "again.lowered", signatures=signatures, platforms=[jax.default_backend()])
    for relower in False, True:
        again = lower.load_exported(tmp_path / "again.lowered", relower=relower)
        assert_gives(again(X), formula(X, changed))
        with pytest.raises(ir.InputError):
            again(X[:3])


@pytest.fixture(params=["model.ir", "model.onnx", "model.yaml", "model.lowered"])
def command(request, folder, monkeypatch, capsys):
    """Runs a command on one kind of file, and gives what it printed."""
    monkeypatch.chdir(folder)
    flags = ["--parameters=arrays.hdf5"] if request.param == "model.yaml" else []

    def run(name, *arguments):
        assert main([name, request.param, *arguments, *flags]) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("engine", ["xla", "reference"])
def test_run(command, engine, tmp_path):
    command("run", "x.npy", f"--engine={engine}", "--nocache", "-o", str(tmp_path / "y.npz"))
    assert_gives(dict(np.load(tmp_path / "y.npz")), formula(X))


@pytest.mark.parametrize("shape", ["5,3", "x=5,3", "batch=5"])
@pytest.mark.parametrize("name", ["check", "show"])
def test_one_grammar_of_shapes(command, name, shape):
    assert "[5,3]" in command(name, f"--shape={shape}")


def test_show_takes_a_size_and_a_stage(command):
    assert "tensor<5x3x" in command("show", "--size=batch=5", "--stage=stablehlo")


def test_optimize_compare_and_bench(command, tmp_path):
    command("optimize", "--shape=4,3", "-o", str(tmp_path / "fast.ir"))
    assert_gives(ir.evaluate(ir.load(tmp_path / "fast.ir"), [X]), formula(X))
    assert "agree" in command("compare", "x.npy")
    assert "compile" in command("bench", "--size=batch=2", "--calls=2")
    assert "warm-up" in command("bench", "--size=batch=1,2", "--buckets=batch=2", "--pad-value=0", "--calls=2")


def test_export(command, tmp_path):
    path = tmp_path / "out.lowered"
    command(
        "export", "--signature=batch=4", "--signature=batch=1", f"--platforms={jax.default_backend()}", "-o", str(path)
    )
    for relower in False, True:
        f = lower.load_exported(path, relower=relower)
        assert_gives(f(X), formula(X))
        assert_gives(f(X[:1]), formula(X[:1]))
        assert repr(f).startswith("<compiled")
