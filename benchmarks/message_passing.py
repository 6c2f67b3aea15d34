"""`send_ue_recv` against Paddle, PyTorch, plain JAX and SciPy, and the memory and compile time that it needs."""

import contextlib
import functools
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ir
import lower
from benchmarks.harness import LEVEL, Figure, Peer, Race, Row
from lower import geometric

# A peer that is not installed is left out.
with contextlib.suppress(ImportError):
    import torch
with contextlib.suppress(ImportError):
    import paddle
with contextlib.suppress(ImportError):
    import scipy.sparse

NODES, EDGES, FEATURES = 170_000, 1_200_000, 64
CONSTANT_EDGES = 10_000_000

Call = Callable[[], Any]


@dataclass(frozen=True)
class Problem:
    """Weighted messages over the edges of a random graph. Its arrays are made on first use, as a row may be skipped."""

    edges: int
    degrees: str
    has_edge_vectors: bool = False
    reduce_op: str = "sum"

    def __str__(self) -> str:
        return (
            f"{self.reduce_op}, {self.edges / 1e6:g}M edges, {self.degrees}{', edge vectors' * self.has_edge_vectors}"
        )

    @functools.cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """`x`, `y`, the two indices, and the cotangent of the result."""
        random = np.random.default_rng(0)
        x, cotangent = random.standard_normal((2, NODES, FEATURES), np.float32)
        y = random.standard_normal((self.edges, FEATURES if self.has_edge_vectors else 1), np.float32)
        # The node of rank r gets a share of r ** -0.8, which gives the degrees a tail with the exponent 2.25.
        skew = 1 if self.degrees == "uniform" else 5
        ranks = (random.random((2, self.edges)) ** skew * NODES).astype(np.int32)
        return x, y, *(random.permutation(NODES).astype(np.int32)[ends] for ends in ranks), cotangent

    @functools.cached_property
    def on_device(self) -> tuple[jax.Array, ...]:
        return jax.device_put(self.arrays)

    @functools.cached_property
    def prepared(self) -> tuple[Any, ...]:
        x, y, _, _, cotangent = self.on_device
        return x, y, geometric.prepare_edges(*self.arrays[2:4]), None, cotangent


def rows() -> Iterator[Row]:
    for name in ("paddle", "torch", "scipy"):
        if not _is_installed(name):
            print(f"message_passing: {name} is not installed, so it is left out", file=sys.stderr)
    for edges in (EDGES, 10 * EDGES):
        for degrees in ("uniform", "power-law"):
            yield from _rows_of(Problem(edges, degrees))
    for reduce_op in "mean", "max", "min":
        yield from _rows_of(Problem(EDGES, "uniform", reduce_op=reduce_op))
    yield from _rows_of(Problem(EDGES, "uniform", has_edge_vectors=True))
    name = f"first call with {CONSTANT_EDGES / 1e6:g}M constant edges, over that with the edges as inputs"
    yield Figure(name, _cost_of_constant_edges, "x", at_most=1.1)


def _rows_of(problem: Problem) -> Iterator[Row]:
    for is_training in (False, True):
        name = f"{problem}: {'forward and backward' if is_training else 'forward'}"
        ours, plain = (_jitted(send, problem.reduce_op, is_training) for send in (_fused, _plain))
        peers = [Peer("`jax.ops`", functools.partial(_run, plain, problem, "on_device"), 1, _check)]
        if _is_installed("torch"):
            peers.append(Peer("PyTorch", _lazily(_in_torch, problem, is_training), 1, _check))
        if _is_installed("paddle"):
            peers.append(Peer("Paddle", _lazily(_in_paddle, problem, is_training), 1 if is_training else 6, _check))
        unprepared = functools.partial(_run, ours, problem, "on_device")
        yield Race(name, unprepared, peers, problem == Problem(EDGES, "uniform"))

        peers = [Peer("ours, unprepared", unprepared, None, _check)]
        if _is_installed("scipy") and not is_training and not problem.has_edge_vectors and problem.reduce_op == "sum":
            peers.append(Peer("SciPy, prebuilt CSR", _lazily(_in_scipy, problem), LEVEL, _check))
        yield Race(f"{name}, prepared", functools.partial(_run, ours, problem, "prepared"), peers)

        allowed = (problem.edges / 10 + 3 * NODES) * FEATURES * 4 / 1e6
        measure = functools.partial(_temporary_megabytes, problem, is_training)
        yield Figure(f"{name}, most temporary memory", measure, "MB", at_most=round(allowed))


def against_plain_jax(problem: Problem) -> Race:
    ours, plain = (_jitted(send, problem.reduce_op, False) for send in (_fused, _plain))
    peer = Peer("`jax.ops`", functools.partial(plain, *problem.on_device), 1, _check)
    return Race(str(problem), functools.partial(ours, *problem.on_device), [peer])


def _is_installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def _lazily(make: Callable[..., Call], *arguments: Any) -> Call:
    made = functools.cache(lambda: make(*arguments))
    return lambda: made()()


def _check(ours: Any, theirs: Any) -> None:
    """The sums of a hub have many terms, so the error is measured against the largest entry."""
    for actual, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert np.abs(actual - expected).max() <= 1e-4 * np.abs(expected).max()


def _fused(x: Any, y: Any, source: Any, target: Any, reduce_op: Any) -> Any:
    return geometric.send_ue_recv(x, y, source, target, "mul", reduce_op)


def _plain(x: Any, y: Any, source: Any, target: Any, reduce_op: str) -> Any:
    result = getattr(jax.ops, f"segment_{reduce_op.replace('mean', 'sum')}")(x[source] * y, target, NODES)
    if reduce_op == "sum":
        return result
    degrees = jax.ops.segment_sum(jnp.ones_like(y[:, :1]), target, NODES)
    return result / jnp.maximum(degrees, 1) if reduce_op == "mean" else jnp.where(degrees > 0, result, 0)


def _jitted(send: Callable[..., Any], reduce_op: str, is_training: bool) -> Any:
    def run(x: Any, y: Any, source: Any, target: Any, cotangent: Any) -> Any:
        if not is_training:
            return send(x, y, source, target, reduce_op)
        result, pull_back = jax.vjp(lambda x, y: send(x, y, source, target, reduce_op), x, y)
        return result, *pull_back(cotangent)

    return jax.jit(run)


def _run(function: Callable[..., Any], problem: Problem, form: str) -> Any:
    return function(*getattr(problem, form))


def _in_torch(problem: Problem, is_training: bool) -> Call:
    x, y, source, target, cotangent = map(torch.from_numpy, problem.arrays)
    x, y, source, target = x.requires_grad_(is_training), y.requires_grad_(is_training), source.long(), target.long()

    def run() -> Any:
        result, messages = torch.zeros(NODES, FEATURES), x.index_select(0, source) * y
        if problem.reduce_op in ("max", "min"):
            rows = target[:, None].expand_as(messages)
            result = result.scatter_reduce_(0, rows, messages, f"a{problem.reduce_op}", include_self=False)
        else:
            result = result.index_add_(0, target, messages)
        if problem.reduce_op == "mean":
            result = result / torch.bincount(target, minlength=NODES).clamp(min=1)[:, None]
        return (result.detach(), *torch.autograd.grad(result, (x, y), cotangent)) if is_training else result

    return run


def _in_paddle(problem: Problem, is_training: bool) -> Call:
    x, y, source, target, cotangent = map(paddle.to_tensor, problem.arrays)
    x.stop_gradient = y.stop_gradient = not is_training

    def run() -> Any:
        result = paddle.geometric.send_ue_recv(x, y, source, target, "mul", problem.reduce_op)
        return (result.detach(), *paddle.grad(result, [x, y], cotangent)) if is_training else result

    return run


def _in_scipy(problem: Problem) -> Call:
    x, y, source, target, _ = problem.arrays
    matrix = scipy.sparse.csr_array((y[:, 0], (target, source)), (NODES, NODES))
    return lambda: matrix @ x


def _temporary_megabytes(problem: Problem, is_training: bool) -> float:
    """The most, with and without preparation."""
    function = _jitted(_fused, problem.reduce_op, is_training)
    programs = (function.lower(*form).compile() for form in (problem.on_device, problem.prepared))
    return max(program.memory_analysis().temp_size_in_bytes for program in programs) / 1e6


def _cost_of_constant_edges() -> float:
    """Rows are short here, so that compiling takes much of the first call."""
    source, target = np.random.default_rng(0).integers(0, NODES, (2, CONSTANT_EDGES), np.int32)
    x, types = np.ones((NODES, 1), np.float32), (ir.f32[NODES, 1], *[ir.i32[CONSTANT_EDGES]] * 2)

    def first_call(graph: ir.Graph, *inputs: Any) -> float:
        start = time.perf_counter()
        jax.block_until_ready(lower.compile(graph)(*inputs))
        return time.perf_counter() - start

    constant = ir.trace(lambda x: geometric.send_u_recv(x, source, target, "mean"), types[0])
    variable = ir.trace(lambda x, source, target: geometric.send_u_recv(x, source, target, "mean"), *types)
    return float(np.median([first_call(constant, x) / first_call(variable, x, source, target) for _ in range(5)]))
