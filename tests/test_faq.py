"""Each heading of the FAQ quotes an error that a user can still get."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ir
import lower
from ir import f32, i32, ops
from ir.formats import text
from ir.passes.memory import out_of_memory


def compiled(function, *types, **options):
    return lower.compile(ir.trace(function, *types), **options)


def pick():
    return compiled(lambda a, i: a[i], f32[3], i32)


def absent_gpu():
    if jax.default_backend() == "gpu":
        pytest.skip("there is a GPU")
    compiled(lambda a: a, f32, device="gpu")


def no_memory():
    raise out_of_memory(ir.trace(lambda a: a, f32), "device", MemoryError())


def changed_closure():
    scale = 2.0
    f = compiled(lower.wrap(lambda a: a * scale), f32["n"])
    scale = 3.0
    f(np.ones(2))


CAUSES = {
    "scalar types differ, f32 and i32": lambda: ir.trace(lambda a, b: a + b, f32, i32),
    "has no value while the graph is built": lambda: ir.trace(lambda a: a if a > 0 else -a, f32),
    "is not an array; use the functions of": lambda: ir.trace(lambda a: jnp.sin(a), f32),
    "the sizes differ, n and m": lambda: ir.trace(lambda a, b: a + b, f32["n"], f32["m"]),
    "is not finalized": lambda: lower.compile(ir.create_context().create_graph()),
    "300 does not fit u8": lambda: compiled(lambda a: a, ir.u8)(300),
    "expected i32, got floats": lambda: compiled(lambda a: a, i32)(2.0),
    "is out of range for a length of": lambda: pick()(np.ones(3), -1),
    "runs under a JAX transform with x64 off": lambda: jax.jit(compiled(lambda a: a, ir.i64))(1),
    "a default key would be the same on every call": lambda: jax.jit(compiled(lambda: ops.random_normal(f32)))(),
    "a size here depends on data": lambda: jax.jit(compiled(lambda n: ops.arange(n).sum(), i32))(3),
    "it cannot be exact": lambda: compiled(lower.wrap(jnp.sort), f32["n"], buckets="auto")(np.ones(3)),
    "reverse-mode differentiation needs a bound on the loop": lambda: jax.grad(
        compiled(lambda a: ops.while_loop(lambda x: x < 9, lambda x: x * 2, a), f32)
    )(1.0),
    "num_segments is needed": lambda: jax.jit(lambda ids: lower.geometric.segment_sum(jnp.ones(3), ids))(jnp.arange(3)),
    "serialization of host_callbacks is not yet implemented": lambda: jax.export.export(jax.jit(pick()))(
        jnp.ones(3), 0
    ),
    "reads a variable that has changed": changed_closure,
    "no program is foreseen": lambda: compiled(lambda a: a, f32["n"], strict=True)(np.ones(3)),
    "JAX finds no gpu device": absent_gpu,
    "out of device memory": no_memory,
    "is not registered": lambda: text.loads("lower-ir 1\nmain graph @0\n%0 = custom.Absent() : f32\nreturn %0"),
    "newer than this release reads": lambda: text.loads("lower-ir 999\n"),
    "over the limit of": lambda: ir.evaluate(ir.trace(lambda: ops.zeros(f32[2**50]))),
}
HEADINGS = re.findall(r"^### `(.*)`$", (Path(__file__).parents[1] / "docs/faq.md").read_text("utf-8"), re.MULTILINE)


@pytest.mark.parametrize("heading", HEADINGS)
def test_heading(heading):
    with pytest.raises((ir.Error, NotImplementedError), match=re.escape(heading)):
        CAUSES[heading]()
