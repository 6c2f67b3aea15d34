"""One test, or one group of rows, for each function of TensorFlow's shape inference."""

import numpy as np
import pytest

import ir

S = [2, None, 4]
ERROR = object()


def shape_from(function, inputs=(), **options):
    definition = ir.OpDefinition(
        "A",
        attrs=["N: int >= 0", "T: type = DT_INT32", "k: int = 3", "sizes: list(int) = [1, 2]"],
        inputs=["xs: N * T"],
        outputs=["y: T"],
        shape_fn=lambda c: c.set_output(0, function(c)),
    )
    return ir.infer_shapes(definition, inputs, **options)[0]


SHAPE_ROWS = [
    ("with_rank", (S, 3), (2, None, 4)),
    ("with_rank", (None, 2), (None, None)),
    ("with_rank", (S, 2), ERROR),
    ("with_rank_at_least", (S, 3), (2, None, 4)),
    ("with_rank_at_least", (None, 3), None),
    ("with_rank_at_least", (S, 4), ERROR),
    ("with_rank_at_most", (S, 3), (2, None, 4)),
    ("with_rank_at_most", (None, 3), None),
    ("with_rank_at_most", (S, 2), ERROR),
    ("subshape", (None, 9, 1), None),
    ("subshape", (S, 0, 99), (2, None, 4)),
    ("subshape", (S, 1, -1), (None,)),
    ("subshape", (S, 5, 9), ()),
    *(("subshape", (S, *bounds), ERROR) for bounds in [(-4, 3), (2, 1), (9, 1)]),
    ("concatenate_shapes", (S, ["n"]), (2, None, 4, "n")),
    ("concatenate_shapes", (S, None), None),
    ("vector_from_size", (3,), (3,)),
    ("vector_from_size", (-1,), (None,)),
    ("merge", (None, S), (2, None, 4)),
    ("merge", (S, [None, "n", "m"]), (2, "n", 4)),
    ("merge", (S, [2, 3]), ERROR),
    ("merge", (S, [3, 3, 4]), ERROR),
    ("make_shape", ([1, -1, "n"],), (1, None, "n")),
    ("scalar", (), ()),
    ("vector", ("n",), ("n",)),
    ("matrix", (2, -1), (2, None)),
    ("unknown_shape_of_rank", (2,), (None, None)),
    ("replace_dim", (None, 7, 1), None),
    ("replace_dim", (S, -1, 9), (2, None, 9)),
    ("replace_dim", (S, 3, 9), ERROR),
    ("broadcast", (S, None), None),
    ("broadcast", ([5, 1, "n"], [3, 1]), (5, 3, "n")),
    ("broadcast", ([-1, -1, -1, -1], [5, 1, 0, -1]), (5, None, 0, None)),
    ("broadcast", ([2], [3]), ERROR),
    ("get_input", (0,), ERROR),
    ("set_output", (1, S), ERROR),
    ("set_output", (-1, S), ERROR),
    ("get_attr", ("sizes",), (1, 2)),
    ("get_attr", ("absent",), ERROR),
    ("get_attr", ("k", "float"), ERROR),
    ("get_attr_type", ("k",), ERROR),
]
DIM_ROWS = [
    *[("dim", (S, -1), 4), ("dim", (None, 5), None), ("dim", (S, 3), ERROR), ("unknown_dim", (), None)],
    *[("merge", (-1, 3), 3), ("merge", ("n", -1), "n"), ("merge", (2, 3), ERROR), ("merge", ("n", "m"), ERROR)],
    *[("with_value", (-1, 3), 3), ("with_value", (3, 3), 3), ("with_value", (2, 3), ERROR)],
    *[("num_elements", (shape,), n) for shape, n in [(None, None), (S, None), ([-1, 0], 0), ([], 1), ([2, 3], 6)]],
    *[("add", ("n", 0), "n"), ("add", ("n", 1), ir.dim("n") + 1), ("add", (2, 3), 5), ("add", (2**62, 2**62), ERROR)],
    *[("subtract", ("n", 0), "n"), ("subtract", (5, -1), None), ("subtract", (3, 2), 1), ("subtract", (2, 3), ERROR)],
    *[("multiply", ("n", 1), "n"), ("multiply", (-1, 0), 0), ("multiply", (2, 3), 6), ("multiply", (2**62, 2), ERROR)],
    *[("divide", ("n", 1), "n"), ("divide", (-1, 2, True), None), ("divide", (7, 2), 3)],
    *[("divide", (7, 2, True), ERROR), ("divide", (7, 0), ERROR)],
    *[("min", (-1, 0), 0), ("min", (-1, 2), None), ("min", (3, 2), 2), ("max", (-1, 0), None), ("max", (3, 2), 3)],
    ("get_attr", ("k",), 3),
]


@pytest.mark.parametrize(("method", "arguments", "expected"), SHAPE_ROWS)
def test_shapes(method, arguments, expected):
    if expected is ERROR:
        with pytest.raises(ir.GraphError, match=r"^A: (?!the shape function raised)"):
            shape_from(lambda c: getattr(c, method)(*arguments))
    else:
        assert shape_from(lambda c: getattr(c, method)(*arguments)) == expected


@pytest.mark.parametrize(("method", "arguments", "expected"), DIM_ROWS)
def test_dimensions(method, arguments, expected):
    if expected is ERROR:
        test_shapes(method, arguments, expected)
    else:
        assert shape_from(lambda c: [getattr(c, method)(*arguments)]) == (expected,)


def test_queries_and_the_identity_of_unknowns():
    def function(c):
        first, second = c.get_input(0), c.get_input(1)
        assert (c.num_inputs(), c.get_attr("N"), c.get_attr_type("T")) == (2, 2, ir.i32)
        assert [(c.rank(s), c.rank_known(s)) for s in (first, second, ())] == [(3, True), (-1, False), (0, True)]
        assert [(c.value(d), c.value_known(d)) for d in first] == [(0, True), (-1, False), (-1, False)]
        unknown = c.dim(first, 1)
        assert unknown is c.merge(unknown, c.unknown_dim()) is c.add(unknown, 0) is c.multiply(unknown, 1)
        assert unknown != c.unknown_dim()
        return [first[2] * 1, first[2] * 2]

    assert shape_from(function, [[0, None, "n"], None]) == ("n", 2 * ir.dim("n"))


def test_unset_and_unknown_outputs():
    def forget(c):
        c.set_output(0, [1])
        c.set_unknown_shape()

    for function, expected in (lambda c: c.set_output(1, [1]), [None, (1,)]), (forget, [None, None]):
        definition = ir.OpDefinition("A", attrs=["N: int"], outputs=["ys: N * float"], shape_fn=function)
        assert ir.infer_shapes(definition, [], N=2) == expected


def test_shape_tensors():
    def function(c):
        return c.make_shape_from_shape_tensor(0)

    assert shape_from(function, [[2]], input_tensors={0: [3, -1]}) == (3, None)
    assert shape_from(function, [[2]]) == (None, None)
    assert shape_from(function, [[None]]) is shape_from(function, [None]) is None
    assert shape_from(lambda c: c.input_tensor(0), [[1]], input_tensors={0: np.array([7])}) == (7,)
    for inputs, values in ([[1]], {0: [-2]}), ([[1, 1]], {}), ([ir.f32[2]], {}):
        with pytest.raises(ir.GraphError):
            shape_from(function, inputs, input_tensors=values)


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("unchanged", [["n", 2], [7]], ("n", 2)),
        ("merged", [["n", None], [None, 2]], ("n", 2)),
        ("broadcast", [["n", 1], [3]], ("n", 3)),
        ("matmul", [["n", 2, 3], [None, 5]], ("n", 2, 5)),
        ("matmul", [None, [3, 5]], None),
        ("scalar", [[1], [2]], ()),
        ("unknown", [[1], [2]], None),
    ],
)
def test_ready_made(name, inputs, expected):
    function = getattr(ir.shape_functions, name)
    definition = ir.OpDefinition("A", inputs=["a: float", "b: float"], outputs=["y: float"], shape_fn=function)
    assert ir.infer_shapes(definition, inputs) == [expected]
