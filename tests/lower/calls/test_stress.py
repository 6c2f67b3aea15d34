"""Threads, many graphs, too little memory, and Ctrl-C."""

import gc
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

import ir
import lower
from ir import f32, i64, ops

ROOT = Path(__file__).parents[3]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's account of memory, or its signals")


def in_python(script):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_eight_threads_build_compile_and_call():
    shared = lower.compile(ir.trace(lambda x, i: (x * x)[i] + ops.parameter("p", np.int64(2**40)), i64["n"], ir.i32))
    start = threading.Barrier(8)

    def work(number):
        start.wait()
        own = lower.compile(ir.trace(lambda x: ops.cond(x.sum() > 0, lambda: x * number, lambda: -x), f32[3]))
        for step in range(12):
            x = np.arange(2 + (number + step) % 4) + 2**20 + number
            assert shared(x, 1) == int(x[1]) ** 2 + 2**40
            with pytest.raises(ir.RunError, match=f"index {9 + number} is out of range for a length of {len(x)}"):
                shared(x, 9 + number)
            assert own(np.ones(3)).tolist() == [number] * 3
            assert jax.grad(lambda x: own(x).sum())(np.ones(3, np.float32)).tolist() == [number] * 3
            assert not jax.config.jax_enable_x64

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(8)))) == 8


def test_a_dropped_function_frees_its_graph_and_programs():
    def use():
        f = lower.compile(
            ir.trace(lambda x: ops.iterate(lambda s, r: (s + r.gelu(), s), x[0], x.array_to_vector()), f32[3])
        )
        jax.grad(lambda x: f(x)[0])(np.ones(3, np.float32)), f(np.ones(3))
        return [weakref.ref(each) for each in (f, f.graph, f._dispatcher._programs.get((f32[3],)).program)]

    references = use()
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@on_linux
@pytest.mark.slow
def test_500_dropped_graphs_give_their_memory_back():
    script = """
import ctypes, gc, re, numpy as np, ir, lower
def megabytes(graphs):
    for number in graphs:
        weights = np.full(250_000, number, np.float32)
        f = lower.compile(ir.trace(lambda x: ir.ops.parameter("w", weights)[:2] * x + number, ir.f32))
        assert f(1).tolist() == [2 * number] * 2
    gc.collect(), ctypes.CDLL(None).malloc_trim(0)
    return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000
before = megabytes(range(20))
print(megabytes(range(20, 520)) - before)
"""
    assert float(in_python(script)) < 50  # Their weights alone take 500.


@on_linux
def test_running_out_of_memory_names_the_largest_values():
    script = """
import resource, numpy as np, ir, lower
graph = ir.trace(lambda x: ((x[:, None] * x).set_name("outer").cum_sum(0) @ x).sum(), ir.f32["n"])
f = lower.compile(graph)
f([1.0]), f.warmup(n=100_000)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (4 << 30),) * 2)
for run in f, lambda x: ir.evaluate(graph, [x]):
    try:
        run(np.ones(100_000, np.float32))
    except ir.RunError as error:
        print(error)
print(f([2.0]))
"""
    device, host, afterwards = in_python(script).splitlines()
    assert device.startswith("out of device memory") and host.startswith("out of host memory") and afterwards == "8.0"
    assert all("node 'outer'" in line and "f32[100000,100000], 40.0 GB" in line for line in (device, host))


@on_linux
@pytest.mark.parametrize(("engine", "status"), [("reference", 130), ("xla", -signal.SIGINT)])
def test_ctrl_c_stops_a_run_without_a_traceback(tmp_path, engine, status):
    def endless():
        start = ops.print("started", ops.zeros(f32))
        return ops.while_loop(lambda x: x < 1, lambda x: x * 0.5, start)

    ir.save(ir.trace(endless), tmp_path / "endless.ir")
    # A shell's background jobs inherit an order to ignore Ctrl-C.
    script = "import signal; signal.signal(2, signal.default_int_handler); import lower.cli; exit(lower.cli.main())"
    command = [sys.executable, "-c", script, "run", str(tmp_path / "endless.ir"), f"--engine={engine}"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("started" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == status
            assert process.stderr.read() in ("", "lower: interrupted\n")
        finally:
            process.kill()


def test_importing_changes_nothing_and_brings_no_extra():
    script = """
import sys
import ir
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
import lower
lower.compile, lower.export, lower.geometric, lower.register_op, lower.sciml, lower.testing
extras = {"h5py", "onnx", "pandas", "polars", "pyarrow", "sympy", "torch", "yaml"}
print(sorted(extras & sys.modules.keys()), {name: jax.config.values[name] for name in before} == before)
"""
    assert in_python(script) == "[] True\n"
