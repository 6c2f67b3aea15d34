"""How compile time grows with the graph, what MPC-compiled contexts cost, and what the cache saves."""

import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ir
import lower
from benchmarks.harness import Figure, Peer, Race, Row, assert_equal, timed
from ir.formats import ciphercore

MPC_CASES = Path(__file__).parents[2] / "shared/conformance/ciphercore/mpc.jsonl.gz"
_INPUTS = 4


def rows() -> Iterator[Row]:
    for name, reach in ("chain", 0), ("random DAG", 30):
        label = f"{name}: compile time per node, 10,000 nodes over 1,000"
        yield Figure(label, partial(growth, reach, 10_000, ir.u32), "times", at_most=1.5)
        label = f"{name} under `grad`: the same, 4,000 over 1,000"
        yield Figure(label, partial(growth, reach, 4000, ir.f32), "times", at_most=1.5)
    yield comparison()
    if MPC_CASES.exists():
        yield from protocols()
    else:
        print("compile_time: leaving out the MPC-compiled cases, which lie outside the repository", file=sys.stderr)


def ring_graph(nodes: int, reach: int, scalar: ir.ScalarType) -> ir.Graph:
    """Adds, subtracts and multiplies. A node reads the last one and an input, or else two of the `reach` latest."""
    rng = random.Random(0)

    def build(*inputs: ir.Node) -> ir.Node:
        values, unused = list(inputs), {}
        for _ in range(nodes):
            first = rng.choice(values[-reach:]) if reach and rng.random() < 0.5 else values[-1]
            second = rng.choice([each for each in (values[-reach:] if reach else inputs) if each is not first])
            values.append(rng.choice([ir.ops.add, ir.ops.subtract, ir.ops.multiply])(first, second))
            unused = {node: None for node in (*unused, values[-1]) if node is not first and node is not second}
        return sum(list(unused)[1:], next(iter(unused)))

    return ir.trace(build, *[scalar[16]] * _INPUTS)


def growth(reach: int, nodes: int, scalar: ir.ScalarType) -> float:
    inputs = list(
        np.random.default_rng(0).uniform(0, 1 if scalar.is_float else 2**32, (_INPUTS, 16)).astype(scalar.dtype)
    )

    def per_node(nodes: int) -> float:
        graph = ring_graph(nodes, reach, scalar)
        f = lower.compile(graph)
        if scalar.is_float:
            elapsed, _ = timed(lambda: jax.jit(jax.grad(lambda xs: f(*xs).sum()))(inputs))
        else:
            elapsed, result = timed(lambda: f(*inputs))
            assert_equal(result, ir.evaluate(graph, inputs))
        print(f"  {graph.get_num_nodes()} nodes: {elapsed:.1f} s", file=sys.stderr)
        return elapsed / graph.get_num_nodes()

    per_node(100)  # What only the first compilation of a process pays must not flatter the ratio.
    before, large, after = per_node(1000), per_node(nodes), per_node(1000)
    return large / ((before + after) / 2)


def comparison() -> Race:
    def greater(a: ir.Node, b: ir.Node) -> ir.Node:
        return a.graph.custom_op("GreaterThan", [a.a2b(), b.a2b()], signed_comparison=True)

    a, b = jax.device_put(list(np.random.default_rng(0).integers(-(2**31), 2**31, (2, 10**6), np.int32)))
    f = lower.compile(ir.trace(greater, ir.i32[10**6], ir.i32[10**6]))
    return Race(
        "`GreaterThan` on 1M `a2b` values", partial(f, a, b), [Peer("`jnp.greater`", partial(jnp.greater, a, b), 0.5)]
    )


def protocols() -> Iterator[Row]:
    """The first call of each race is that case's compile time."""
    cases = {case["name"]: case for case in map(json.loads, gzip.decompress(MPC_CASES.read_bytes()).splitlines())}
    calls: list[tuple[int, list[float]]] = []
    for name, case in cases.items():
        graph = ciphercore.loads(json.dumps(case["context"])).get_main_graph()
        inputs = [ciphercore.decode_value(v, x.type) for v, x in zip(case["inputs"], graph.inputs, strict=True)]
        nodes, times = graph.get_num_nodes(), []
        calls.append((nodes, times))
        peer = Peer("our interpreter", partial(ir.evaluate, graph, inputs), 20 if nodes > 1000 else None)
        yield Race(f"MPC {name}, {nodes:,} nodes", partial(noting_time, lower.compile(graph), inputs, times), [peer])

    def mean(low: int, high: int) -> float:
        return float(np.mean([times[0] / nodes for nodes, times in calls if low <= nodes <= high and times]))

    label = "MPC compile time per node, the 6,400-node cases over the 1,500-node ones"
    yield Figure(label, lambda: mean(6000, 7000) / mean(1400, 1700), "times", at_most=2)
    yield Figure("MPC under `vmap`, 1,000 inputs", partial(batched, cases["millionaires/simple"]), "µs each")
    for name in "minimum/i32", "join/inner":
        label = f"a second process's first result, sooner by the cache (MPC {name})"
        yield Figure(label, partial(cache_gain, cases[name]), "times", at_least=4)


def noting_time(f: lower.Compiled, inputs: list[Any], times: list[float]) -> Any:
    elapsed, result = timed(lambda: f(*inputs))
    times.append(elapsed)
    return result


def batched(case: dict[str, Any]) -> float:
    graph = ciphercore.loads(json.dumps(case["context"])).get_main_graph()
    rng = np.random.default_rng(0)
    inputs = [rng.integers(0, x.scalar.max + 1, (1000, *x.shape)).astype(x.scalar.dtype) for x in graph.inputs]
    f = lower.compile(graph)
    with jax.enable_x64(True):
        run = partial(
            jax.jit(jax.vmap(lambda key, xs: f(*xs, key=key))), jax.random.split(jax.random.key(0), 1000), inputs
        )
        timed(run)
        elapsed, results = timed(run)
    for trial in range(0, 1000, 100):
        assert_equal(results[trial], ir.evaluate(graph, [x[trial] for x in inputs]))
    return elapsed * 1e3


def first_line(command: list[str], folder: str, environment: dict[str, str]) -> tuple[float, bytes]:
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        return time.perf_counter() - start, line


def cache_gain(case: dict[str, Any]) -> float:
    """From the start of Python until `lower run` has printed its result."""
    with tempfile.TemporaryDirectory() as folder:
        for name in "context", "inputs":
            Path(folder, f"{name}.json").write_text(json.dumps(case[name]))
        command = [sys.executable, "-m", "lower", "run", "context.json", "inputs.json"]
        # Python's own bytecode is cached, as in any installation, by a first pair of runs that does not count.
        settings = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        gains = []
        for number in range(4):
            environment = os.environ | settings | {"LOWER_CACHE_DIR": str(Path(folder, f"cache{number}"))}
            (cold, first), (warm, second) = (first_line(command, folder, environment) for _ in range(2))
            assert json.loads(first) == json.loads(second) == case["expected"]
            print(f"  {cold:.1f} s, then {warm:.1f} s", file=sys.stderr)
            gains.append(cold / warm)
    return float(np.median(gains[1:]))
