"""Modules beside eager PyTorch: their arguments, weights, sizes, effects and refusals."""
# ruff: noqa: E402

import dataclasses
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.utils import _pytree as pytree

import ir
import lower.torch
from ir.formats.torch import reference
from lower.cli import main
from tests.support.compilations import compilations

torch.manual_seed(0)
X = torch.randn(4, 3)
ANY_BATCH = ({0: Dim.AUTO},)


def module(forward, **members):
    made = type("Net", (nn.Module,), {"forward": forward})()
    for name, member in (members or {"a": nn.Linear(3, 3), "b": nn.Linear(3, 3)}).items():
        setattr(made, name, member)
    return made.eval()


def assert_same(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), pytree.tree_leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs.detach().numpy(), 1e-4, 1e-5, strict=True)


def assert_same_with_gradients(model, net, x):
    x = x.clone().requires_grad_()
    net.zero_grad()
    expected = net(x * 1)
    assert_same(model(x), expected)
    (expected * expected).sum().backward()
    with jax.enable_x64(True):
        slopes, slope = jax.grad(lambda p, x: (model.apply(p, x) ** 2).sum(), (0, 1))(
            model.parameters, x.detach().numpy()
        )
    for ours, tensor in (slope, x), *((slopes[name], each) for name, each in net.named_parameters()):
        assert_same(ours, torch.zeros_like(tensor) if tensor.grad is None else tensor.grad)


def frozen_target(self, x):
    with torch.no_grad():
        target = self.b(x)
    return self.a(x) * target + self.b(x).detach() + self.b(x).detach_()


def through_views(self, x):
    skip = h = self.a(x)
    h[:, :1] += 1
    h.t()[1].mul_(2)
    h[h > 0.5] = 0
    h.view(-1)[::5] = x[0, 0]
    return h * skip


def behind_autograd(self, x):
    h, g = self.a(x) + 0, self.b(x) + 0
    with torch.no_grad():
        h[1:].clamp_(-0.1, 0.1)
    g.detach().round_()
    return h + g


def under_autocast(self, x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        h = self.a(x)
    return h * x


def inferring(self, x):
    with torch.inference_mode():
        h = self.a(x)
    return h + x


def promoted(self, x):
    counts = (x > 0).sum(0) + (x > 0)
    return (
        self.a(x) * (counts / 2) + torch.tensor(0.5, dtype=torch.float64) * x + counts.int() // 2 + x.shape[0] ** -0.5
    )


def branched(self, x):
    return torch.cond(x.sum() > 0, lambda y: self.a(y).sin(), lambda y: y * 2, (x,))


def looped(self, x):
    return while_loop(lambda k, y: k < 3, lambda k, y: (k + 1, self.a(y).tanh()), (torch.tensor(0), x))[1]


def scanned(self, x):
    last, rows = scan(lambda state, row: (state * 0.5 + row, state * row), torch.zeros(3), self.a(x))
    return rows + last


def selected(self, x):
    h = self.a(x)
    return h[h > 0].mean() * h[h.sum(1).argmax()] + h[(h[:, 0] > -9).nonzero()[:, 0]].sum(0)


@pytest.mark.parametrize(
    "forward",
    [
        frozen_target,
        through_views,
        behind_autograd,
        under_autocast,
        inferring,
        promoted,
        branched,
        looped,
        scanned,
        selected,
    ],
)
def test_pytorch_keeps_its_meaning_at_any_batch(forward):
    net = module(forward)
    model = lower.torch.load(net, (X,), dynamic_shapes=ANY_BATCH, max_steps=5)
    assert_same_with_gradients(model, net, torch.randn(7, 3))


@pytest.mark.parametrize(
    ("layer", "shape", "op"),
    [
        (nn.LSTM(3, 4, 2, bidirectional=True), (5, 2, 3), "LSTM"),
        (nn.GRU(3, 4, bias=False, batch_first=True), (2, 5, 3), "GRU"),
        (nn.RNN(3, 4, nonlinearity="relu"), (5, 3), "RNN"),
        (nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), (2, 5, 4), "Attention"),
        (nn.Sequential(nn.Conv1d(2, 4, 4, padding="same"), nn.GroupNorm(2, 4), nn.MaxPool1d(2)), (2, 2, 9), "Conv"),
        (
            nn.Sequential(nn.ConvTranspose2d(2, 2, 3, 2), nn.Upsample(scale_factor=1.5, mode="bilinear")),
            (1, 2, 3, 3),
            "Resize",
        ),
    ],
)
def test_layers_stay_whole(layer, shape, op):
    net = module(lambda self, x: pytree.tree_leaves(self.layer(x))[0], layer=layer)
    model = lower.torch.load(net, torch.randn(shape))
    assert op in {node.op for node in model.graph.get_nodes()}
    assert_same_with_gradients(model, net, torch.randn(shape))


def test_a_recurrent_layer_takes_any_number_of_steps():
    net = module(lambda self, x: self.layer(x)[0], layer=nn.LSTM(3, 4, batch_first=True))
    model = lower.torch.load(net, torch.randn(2, 5, 3), dynamic_shapes=({0: Dim.AUTO, 1: Dim.AUTO},), buckets="auto")
    assert_same_with_gradients(model, net, torch.randn(3, 7, 3))


@dataclasses.dataclass
class Result:
    scores: torch.Tensor
    more: dict


torch.export.register_dataclass(Result)


def test_arguments_and_results_are_the_modules_own():
    def forward(self, x, pair, scale=2.0, *, key, mode="sum"):
        return Result(self.a(x) * scale, {"all": [pair[0] + pair[1]["y"], None, 3], "top": key.max(0)})

    net, pair = module(forward), (X, {"y": X + 1})
    model = lower.torch.load(net, (X, pair, 2.0), {"key": X}, x32=True)
    for result in model(X, pair, key=X), jax.jit(lambda x: model(pair=pair, x=x, scale=2, key=X).scores)(X.numpy()):
        assert_same(getattr(result, "scores", result), net(X, pair, key=X).scores)
    result = model(X, [-X, {"y": X.numpy()}], key=X)
    assert result[0] is result["scores"] and result.more["all"][1:] == [None, 3]
    assert_same((result.more["all"][0], result.more["top"].indices), (X * 0, X.argmax(0).int()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f(X, 3.0), "'scale' is built into the program as 2.0, got 3.0"),
        (lambda f: f(X, scal=2.0), "no argument 'scal'; did you mean 'scale'"),
        (lambda f: f(scale=2.0), "'x' is missing"),
        (lambda f: f(X, 2.0, 1), "the example had 2 arguments"),
        (lambda f: f(X[:2]), r"expected f32\[4,3\], got f32\[2,3\]"),
    ],
)
def test_a_call_unlike_the_example_is_refused(call, message):
    with pytest.raises(ir.InputError, match=message):
        call(lower.torch.load(module(lambda self, x, scale: x * scale), (X, 2.0)))


def test_weights_keep_their_names_and_ties_and_go_back():
    net = module(
        lambda self, x: self.norm(self.b(self.a(x))), a=nn.Linear(3, 3), b=nn.Linear(3, 3), norm=nn.BatchNorm1d(3)
    )
    net.b.weight = net.a.weight
    net.b.bias.requires_grad_(False)
    model = lower.torch.load(net, (X,))
    assert list(model.parameters) == ["a.weight", "a.bias", "norm.weight", "norm.bias"]
    assert list(model.buffers) == ["b.bias", "norm.running_mean", "norm.running_var", "norm.num_batches_tracked"]
    slopes = jax.jit(jax.grad(lambda p: model.apply(p, X).sum()))(model.parameters)
    trained = model.with_parameters(jax.tree.map(np.subtract, model.parameters, slopes))
    net.load_state_dict(trained.state_dict())
    assert_same(trained(X), net(X))
    assert_same(model.with_parameters(net.state_dict())(X), net(X))
    assert not np.allclose(model(X), trained(X))
    with pytest.raises(ir.InputError, match="tied"):
        model.with_parameters({"a.weight": X[:3], "b.weight": -X[:3]})


def test_training_mode_draws_by_the_key_and_gives_the_buffers():
    net = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(0.25)).train()
    model, x = lower.torch.load(net, (X,), dynamic_shapes=ANY_BATCH, return_buffers=True), torch.randn(400, 3)
    assert net[0].num_batches_tracked == 0
    buffers = {}
    for key in range(2):
        y, buffers = model.apply(model.parameters | buffers, x, key=key)
        expected = net[0](x).detach().numpy() / 0.75
    assert_same(buffers, dict(sorted(net.named_buffers())))
    assert 0.2 < (y == 0).mean() < 0.3 and np.allclose(y[y != 0], expected[y != 0], atol=1e-5)
    assert (model(x, key=1)[0] == y).all() and (model(x, key=2)[0] != y).any()


def test_the_module_is_left_alone():
    def forward(self, x):
        self.calls += 1
        return x.add_(1) * self.count.add_(1)

    net, x = module(forward, calls=0), X.clone()
    net.register_buffer("count", torch.zeros(()))
    assert_same(lower.torch.load(net, (x,))(x), X + 1)
    assert (net.calls, net.count) == (0, 0) and torch.equal(x, X)


def test_open_sizes_have_names_and_their_guards_are_checks(tmp_path):
    net = module(lambda self, x: self.a(x).softmax(0) if x.shape[0] % 4 else x)
    model = lower.torch.load(net, (torch.randn(5, 3),), dynamic_shapes=({0: Dim.DYNAMIC(max=20)},), buckets="auto")
    ir.save(model.graph, tmp_path / "model.ir")
    lower.export(model, tmp_path / "model.lowered")
    for function in (
        model,
        lower.compile(ir.load(tmp_path / "model.ir")),
        lower.load_exported(tmp_path / "model.lowered"),
    ):
        assert_same(function(X[:3].numpy()), net(X[:3]))
        for rows, guard in (8, r"\(x_0 % 4\) != 0"), (21, "x_0 <= 20"):
            with pytest.raises(ir.RunError, match=guard):
                function(np.ones((rows, 3)))
    model(np.ones((5, 3)))
    with compilations() as seen:
        assert_same(model(x := torch.randn(7, 3)), net(x))
    assert not seen
    named = lower.torch.load(net.a, (X,), dynamic_shapes=({0: 2 * Dim("pairs")},))
    assert str(named.graph.inputs[0].type) == "f32[2*pairs,3]"


@pytest.mark.parametrize(
    "forward", [lambda self, x: x * 2 if x.shape[0] == 1 else x, lambda self, x: x.squeeze().softmax(0)]
)
def test_a_batch_of_one_is_right_or_refused(forward):
    with pytest.raises(ir.RunError, match="x_0"):
        lower.torch.load(module(forward), (X,), dynamic_shapes=ANY_BATCH)(X[:1])


def test_a_shortcut_for_a_batch_of_one_is_no_reason_to_refuse_it():
    net = module(lambda self, x: x.mean(0) if x.shape[0] > 1 else x[0])
    assert_same(lower.torch.load(net, (X,), dynamic_shapes=ANY_BATCH)(X[:1]), X[0])


@torch.library.custom_op("tests::triple", mutates_args=())
def triple(x: torch.Tensor, shift: float = 0.5) -> torch.Tensor:
    return x * 3 + shift


triple.register_fake(lambda x, shift=0.5: torch.empty_like(x))


def test_all_that_is_unsupported_comes_at_once_and_can_be_supplied():
    def forward(self, x):
        return triple(x)

    inner = module(forward)
    net = module(lambda self, x: torch.special.airy_ai(self.inner(x)) + 1, inner=inner)
    with pytest.raises(ir.UnsupportedError, match="Net has 2 problems") as caught:
        lower.torch.load(net, (X,))
    assert "tests::triple in 'inner.', test_modules.py:" in str(caught.value)
    assert "operators={'aten::special_airy_ai': ...}" in str(caught.value)
    assert_same(lower.torch.load(inner, (X,), operators={"tests::triple": lambda x, shift: x * 3 + shift})(X), inner(X))
    with pytest.raises(
        ir.UnsupportedError, match=r"recorded torch.float32\[4, 3\], and its translation gives f32\[3,4\]"
    ):
        lower.torch.load(inner, (X,), operators={"tests::triple": lambda x, shift: x.T})


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, slope):
        return -slope


reverse = Reversed.apply


def lost_in_autocast(self, x):
    with torch.autocast("cpu"), torch.no_grad():
        h = self.a(x)
    return h * x


def hooked(self, x):
    h = self.a(x)
    h.register_hook(torch.neg)
    return h


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: reverse(x), "Reversed is a torch.autograd.Function"),
        (hooked, "hook"),
        (lost_in_autocast, "no_grad inside an autocast"),
        (lambda self, x: x + np.random.rand(), "NumPy's generator"),
        (lambda self, x: x if x.sum() > 0 else -x, "torch.cond.*\n.*data-dependent"),
    ],
)
def test_what_a_program_would_lose_is_refused(forward, message):
    with pytest.raises(ir.UnsupportedError, match=message):
        lower.torch.load(module(forward), (X,))


def test_a_custom_function_is_found_in_a_program_too():
    with pytest.raises(ir.UnsupportedError, match="Reversed is a torch"):
        lower.torch.load(torch.export.export(module(lambda self, x: reverse(x)), (X,)))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    net, path = module(frozen_target), tmp_path_factory.mktemp("torch") / "model.pt2"
    net.b.weight = net.a.weight
    torch.export.save(torch.export.export(net, (X,), dynamic_shapes=ANY_BATCH), path)
    return net, path


def test_a_file_loads_and_its_artifact_needs_no_pytorch(saved, tmp_path):
    net, path = saved
    assert_same_with_gradients(lower.torch.load(path), net, torch.randn(2, 3))
    np.save(tmp_path / "x.npy", X.numpy())
    assert main(["export", str(path), "-o", str(tmp_path / "model.lowered")]) == 0
    assert main(["run", str(path), str(tmp_path / "x.npy"), "--output", str(tmp_path / "y.npy")]) == 0
    assert_same(np.load(tmp_path / "y.npy"), net(X))
    code = "import sys; sys.modules['torch'] = None; import lower, numpy as np"
    code += "; np.save('z.npy', lower.load_exported('model.lowered')(np.load('x.npy')))"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_same(np.load(tmp_path / "z.npy"), net(X))


def test_only_a_whole_file_that_is_named_pt2_is_loaded(saved, tmp_path, monkeypatch):
    content = saved[1].read_bytes()
    (tmp_path / "cut.pt2").write_bytes(content[: len(content) // 2])
    with pytest.raises(ir.FormatError, match="expected a whole file"):
        ir.load(tmp_path / "cut.pt2")
    (tmp_path / "model.onnx").write_bytes(content)
    monkeypatch.setattr(torch.export, "load", lambda file: pytest.fail("it was unpickled"))
    for load in ir.load, lower.torch.load:
        with pytest.raises(ir.FormatError, match="pickles"):
            load(tmp_path / "model.onnx")


def test_a_model_is_called_on_nodes():
    net = module(lambda self, x, flag: [self.a(x), None])
    model = lower.torch.load(net, (X, True))
    graph = ir.trace(lambda x: model(x, True, prefix="net.")[0] * 2, X.numpy())
    assert "net.a.weight" in graph.parameters
    assert_same(ir.evaluate(graph, [X.numpy()]), net(X, True)[0] * 2)


def test_the_manual_lists_the_operators():
    assert reference.table() in (Path(ir.__file__).parents[1] / "docs" / "torch.md").read_text()


@pytest.mark.parametrize(
    ("a", "b", "ends"), [((24, 8), (2, 8, 16), [8, 24]), ((2, 16, 8), (8, 24), [8, 24]), ((2, 8, 8), (2, 8, 16), None)]
)
def test_the_forms_of_a_grouped_product(a, b, ends):
    net = module(lambda self, a, b: torch._grouped_mm(a, b, ends and torch.tensor(ends, dtype=torch.int32)).float())
    operands = torch.randint(-3, 4, a).bfloat16(), torch.randint(-3, 4, b).bfloat16()
    assert_same(lower.torch.load(net, operands)(*operands), net(*operands))
