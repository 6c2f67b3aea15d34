"""Frames of pandas, Polars and Arrow as inputs and results."""

import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import ir
import lower
from tests.ir.formats.tables.tables import NULL, inner_join, masked, plain, table
from tests.support.random_graphs import ALL_SCALARS

pd = pytest.importorskip("pandas", reason="needs the frames extra")
pl = pytest.importorskip("polars", reason="needs the frames extra")
pa = pytest.importorskip("pyarrow", reason="needs the tables extra")

MAKERS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
each_kind = pytest.mark.parametrize("kind", MAKERS)


def as_lists(frame):
    if isinstance(frame, pd.DataFrame):
        return {name: [None if x is pd.NA else x for x in column.tolist()] for name, column in frame.items()}
    return frame.to_dict(as_series=False) if isinstance(frame, pl.DataFrame) else frame.to_pydict()


@pytest.fixture(scope="module")
def compiled_join():
    return lower.compile(inner_join())


@each_kind
def test_a_join_of_frames_equals_that_of_polars(kind, compiled_join):
    left, right = {"id": [3, 1, None, 7], "age": [30, None, 5, 70]}, {"score": [0.5, None, 2.0], "id": [1, 7, None]}
    wanted = as_lists(pl.DataFrame(left).join(pl.DataFrame(right), "id", maintain_order="left"))
    left, right = MAKERS[kind](left), MAKERS[kind](right)
    for result in (
        ir.evaluate(inner_join(), [left, right]),
        compiled_join(left, right),
        compiled_join(left, right=right),
    ):
        assert as_lists(ir.to_frame(result, kind)) == wanted == {"id": [1, 7], "age": [None, 70], "score": [0.5, None]}


def test_buckets_pad_a_frame_with_blank_rows():
    f = lower.compile(inner_join(), buckets={"m": [8], "n": [8]}, pad_values=0)
    result = f(pl.LazyFrame({"id": [0, 2], "age": [1, 2]}), pa.record_batch({"id": [2], "score": [0.5]}))
    assert as_lists(ir.to_frame(result)) == {"id": [2], "age": [2], "score": [0.5]}


def test_warm_calls_read_each_frame_and_series_afresh():
    f = lower.compile(ir.trace(lambda t, x: t["dtype"] + x, table(dtype=ir.f32["n"]), ir.f32["n"]))
    g = lower.compile(ir.trace(lambda x: x + x, ir.f32["n"]))
    for number in 1, 2:
        series = pd.Series([number], dtype="float32")
        assert f(pd.DataFrame({"dtype": series}), series).tolist() == g(series).tolist() == [2 * number]


@each_kind
def test_a_fixed_size_is_padded_with_blank_rows(kind):
    value = ir.read_table(MAKERS[kind]({"a": [5, None], "b": [1, 2]}), table(a=masked(ir.u8[3]), b=ir.i128[3], rows=3))
    assert plain(value) == {NULL: [1, 1, 0], "a": ([1, 0, 0], [5, 0, 0]), "b": [1, 2, 0]}


@each_kind
@pytest.mark.parametrize("live", [[True, False, True, True], [False] * 4], ids=["some", "none"])
def test_every_scalar_type_comes_back(kind, live):
    columns, value = {}, {NULL: live}
    for name, scalar in ((each.name, each) for each in ALL_SCALARS):
        low, high = (-0.5, np.inf) if scalar.is_float else (scalar.min, scalar.max)
        flat, nested = [low, 0, high, 0], [[[low, high]]] * 3 + [[[0, 0]]]
        columns |= {name: scalar["n"], f"{name}?": masked(scalar["n"]), f"{name}[]": masked(scalar["n", 1, 2])}
        value |= {name: flat, f"{name}?": ([1, 1, 1, 0], flat), f"{name}[]": ([1, 1, 1, 0], nested)}
    of = table(**columns, rows="n")
    value = ir.evaluate(ir.trace(lambda t: t, of), [value])
    frame = ir.to_frame(value, kind)
    assert len(frame) == sum(live) and list(as_lists(frame)) == list(columns)
    assert plain(ir.read_table(frame, of)) == plain(value, rows=np.flatnonzero(live))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"a": [2**100 + 1, None]}),
        pd.DataFrame({"a": [str(2**100 + 1), ""]}),
        pl.DataFrame({"a": pl.Series([2**100 + 1, None], dtype=pl.Int128)}),
        pa.table({"a": [Decimal(2**100 + 1), None]}),
        pa.table({"a": pa.array([str(2**100 + 1), None]).dictionary_encode()}),
    ],
)
def test_wide_integers_are_exact(frame):
    assert plain(ir.read_table(frame, table(a=masked(ir.u128["n"])))) == {"a": ([1, 0], [2**100 + 1, 0])}


@pytest.mark.parametrize("dtype", ["UInt64", "uint64[pyarrow]", "category", object])
def test_a_gap_does_not_send_integers_through_floats(dtype):
    numbers = [2**64 - 1, None]
    frames = pd.Series(numbers, dtype=object).astype(dtype).to_frame("a"), pl.DataFrame({"a": numbers})
    for frame in *frames, pa.table({"a": pa.chunked_array([numbers[:1], numbers[1:]], pa.uint64())}):
        assert plain(ir.read_table(frame, table(a=masked(ir.u64["n"])))) == {"a": ([1, 0], [2**64 - 1, 0])}


def test_headers_match_loosely_and_an_index_is_a_column():
    frame = pd.DataFrame({" ID": [7, 8], "note": ["x", "y"], "A": [1, 2], "a": [3, 4]}).set_index(" ID").iloc[::-1]
    assert plain(ir.read_table(frame, table(a=ir.i8["n"], id=ir.i8["n"]))) == {"a": [4, 3], "id": [8, 7]}


def test_a_null_column_in_the_frame_is_kept():
    frame = pl.DataFrame({NULL: [False, True], "a": [None, 2]})
    assert plain(ir.read_table(frame, table(a=ir.i8["n"], rows="n"))) == {NULL: [0, 1], "a": [0, 2]}


def test_nan_is_missing_only_in_pandas():
    masks = [ir.read_table(make({"a": [np.nan]}), table(a=masked(ir.f32["n"])))["a"][0] for make in MAKERS.values()]
    assert np.concatenate(masks).tolist() == [False, True, True]


@each_kind
@pytest.mark.parametrize(
    ("cells", "of", "message"),
    [
        ([1, 2, None], ir.i32["n"], "input 't', row 2, column 'a': expected i32, got a missing value"),
        ([1, None, 300, 400], masked(ir.u8["n"]), "row 2, column 'a': 300 does not fit u8"),
        ([0, 2], ir.bit["n"], "row 1, column 'a': 2 does not fit bit"),
        ([1.0, 1.5], ir.i32["n"], "row 1, column 'a': expected i32, got the float 1.5, which is no integer"),
        ([2.0**53], ir.i64["n"], "may have lost digits"),
        ([1e300], ir.f32["n"], "row 0, column 'a': 1e+300 is too large for f32"),
        ([2**24 + 1], ir.f32["n"], "would change in f32"),
        (["1", "one"], ir.i32["n"], "row 1, column 'a': expected i32, got 'one'"),
        ([np.datetime64("2020-01-01").item()], ir.i64["n"], "convert the column to numbers"),
        ([[1, 2]], ir.i32["n"], "expected i32, got a list of the shape [2]"),
        ([1], ir.i32["n", 2], "expected i32[2], got one number"),
        ([[1], [1, 2]], ir.i32["n", "k"], "row 1, column 'a': expected i32[1], got a list of the shape [2]"),
        ([[1, None]], ir.i32["n", 2], "row 0, column 'a': expected i32, got None"),
        ([1], ir.i32[2], "expected 2 rows, got 1"),
        ([1], ir.i32, "a table's column must be an array"),
    ],
)
def test_refusals(kind, cells, of, message):
    graph = ir.trace(lambda t: t, table(a=of))
    with pytest.raises(ir.InputError) as caught:
        ir.evaluate(graph, [MAKERS[kind]({"a": cells})])
    assert message in str(caught.value)


def test_refuses_frames_that_do_not_fit():
    with pytest.raises(ir.InputError, match="at most 1 row, got 2"):
        ir.read_table(pd.DataFrame({"a": [1, 2]}), table(a=ir.i8[1], rows=1))
    with pytest.raises(ir.InputError, match="no column 'price'; did you mean 'prices'"):
        ir.read_table(pd.DataFrame({"prices": [1]}), table(price=ir.i8["n"]))
    with pytest.raises(ir.InputError, match="could each be 'a'"):
        ir.read_table(pd.DataFrame([[1, 2]], columns=["a", "a"]), table(a=ir.i8["n"]))
    with pytest.raises(ir.InputError, match="expected the path of a file, or a pandas"):
        ir.read_table([1], table(a=ir.i8["n"]))


@pytest.mark.parametrize(
    "gaps", [pd.Series([1, None], dtype="Float32"), pl.Series([1.0, None]), pa.array([1.0, None])], ids=list(MAKERS)
)
def test_gaps_in_an_array_input_do_not_become_nan(gaps):
    with pytest.raises(ir.InputError, match="missing values; fill them first"):
        ir.evaluate(ir.trace(lambda x: x, ir.f32["n"]), [gaps])


@each_kind
def test_a_frame_is_also_a_matrix(kind):
    graph = ir.trace(lambda x: x, ir.f32["n", 2])
    assert ir.evaluate(graph, [MAKERS[kind]({"a": [1.0], "b": [2.0]})]).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("value", "kind", "message"),
    [
        ({"a": [1]}, "panda", "did you mean 'pandas'"),
        (np.ones(2), "pandas", "expected a table"),
        ({"a": [1], "b": [1, 2]}, "pandas", "one length, got 1 and 2"),
        ({"a": 1}, "pandas", "an entry for each row"),
        ({"a": ([1], [1])}, "pandas", r"an array or \(bit\[n\], array\)"),
        ({"a": [1], NULL: [2]}, "pandas", r"expected bit\[n\]"),
    ],
)
def test_refuses_a_result_that_is_no_table(value, kind, message):
    with pytest.raises(ir.InputError, match=message):
        ir.to_frame(value, kind)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ir.UnsupportedError, match=r"\[tables\]"):
        ir.to_frame({"a": [1]}, "arrow")


def test_csv_imports_no_extra(tmp_path):
    script = (
        "import ir, sys; ir.write_table({'a': [1]}, sys.argv[1]);"
        "ir.read_table(sys.argv[1], ir.named_tuple_type({'a': ir.u8[1]}));"
        "print({'jax', 'pandas', 'polars', 'pyarrow'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, tmp_path / "t.csv"]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[4], text=True) == "set()\n"
