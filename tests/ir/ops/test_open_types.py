"""Each op's type for open sizes, evaluated, is its type for fixed ones."""

import itertools
import random

import pytest

import ir
from ir import f32, ops
from ir.formats import text
from ir.passes.specialize import specialize_inputs
from ir.types.dimensions import dimension_names, dims_of, paired_dims, substitute
from tests.lower.artifacts.op_cases import CASES

SIZES = [0, 1, 2, 3, 4, 5, 8, 13]


def type_of(build, types):
    try:
        return ir.trace(build, *types).get_output_node().type
    except ir.Error:
        return None


def with_open_axes(types):
    """Gives the types as they are, and with each fixed size in turn, wherever it occurs, as a name and as a formula."""
    yield types
    for size in {dim for dim in dims_of(types) if isinstance(dim, int)}:
        for open_size in ir.dim("j"), 2 * ir.dim("j") + 1:
            yield [of.map(lambda dim: open_size if dim == size else dim, lambda s: s) for of in types]  # noqa: B023


@pytest.mark.parametrize("name", sorted(CASES))
def test_every_op(name):
    generator = random.Random(name)
    graph = ir.trace(CASES[name][0], *CASES[name][1])
    nodes = [node for node in graph.get_nodes() if node.op == name and name != "Input"]
    assert all(None not in dims_of([node.type]) for node in nodes)
    compared = 0
    for types in with_open_axes([node.type for node in graph.inputs]):
        if (general := type_of(CASES[name][0], types)) is None:
            continue
        opened = ir.trace(CASES[name][0], *types)
        for number in range(6):
            sizes = {each: number if number < 2 else generator.choice(SIZES) for each in dimension_names(types)}
            try:
                fixed = specialize_inputs(opened, [substitute(of, sizes) for of in types]).get_output_node().type
            except ir.InputError:
                continue
            pairs = paired_dims(substitute(general, sizes), fixed)
            assert all(ours in (theirs, None) for ours, theirs in pairs), (types, sizes)  # No formula says 2^j.
            compared += 1
    assert compared


def random_slice(generator):
    ends = [None, *range(-5, 6), lambda n: n // 2, lambda n: n - 1, lambda n: n - 4, lambda n: -n, lambda n: 2 * n]
    start, stop, step = *generator.choices(ends, k=2), generator.choice([1, 1, 2, 3, -1, -2])
    return lambda x: x[slice(*(end(x.shape[-1]) if callable(end) else end for end in (start, stop)), step)]


def random_window(generator):
    window, stride, dilation = (generator.randint(1, 3) for _ in range(3))
    pads = {"pad_low": [generator.randint(0, 1)], "pad_high": [generator.randint(0, 1)]}
    steps, ceil_mode = {"stride": [stride], "dilation": [dilation], **pads}, generator.random() < 0.5
    return generator.choice(
        [
            lambda x: ops.conv(x[None, None], ops.ones(f32[1, 1, window]), **steps)[0, 0],
            lambda x: ops.conv_transpose(x[None, None], ops.ones(f32[1, 1, window]), **steps)[0, 0],
            lambda x: ops.max_pool(x[None, None], window=[window], ceil_mode=ceil_mode, **steps)[0, 0],
            lambda x: x.pad(low=[window - 2], high=[stride]),
            lambda x: x.resize(scales=[stride / 2]),
            lambda x: ops.concatenate([x, x[:window]]),
            lambda x: x.broadcast_to([window, x.shape[0]]).reshape([-1]),
        ]
    )


def test_chains_of_slices_and_windows():
    generator, compared = random.Random(0), 0
    for _ in range(300):
        steps = [generator.choice([random_slice, random_window])(generator) for _ in range(generator.randint(1, 3))]

        def build(x, steps=steps):
            return list(itertools.accumulate(steps, lambda x, step: step(x), initial=x))[-1]

        if (general := type_of(build, [f32["n"]])) is None or None in general.shape:
            continue
        assert text.loads(text.dumps(ir.trace(build, f32["n"]))).get_output_node().type == general
        for size in SIZES:
            if (fixed := type_of(build, [f32[size]])) is not None:
                assert substitute(general, {"n": size}) == fixed, (size, ir.trace(build, f32["n"]))
                compared += 1
    assert compared > 1500
