import functools
import hashlib
import math
import operator
import random
import struct

import numpy as np
import pytest

import ir
from ir.core.registry import table
from ir.core.registry.signature import primitive
from ir.formats import text
from ir.types import NARROW_TYPES, SCALAR_TYPES
from ir.values import TypedValue, arrays_of
from ir.values.host import store_value

AWKWARD_NAMES = ["", "a b", 'q"\\', "line\nbreak\r", "\x1b[31m", "größe", "\u2028", "\ud800", "# ! %0", "inf", "vec"]

SMALL = """\
lower-ir 2

main graph @0
  %0 "x" = Input(type=f32[batch,2]) : f32[batch,2]
  %1 = Constant(value=value(f32[2], [0.1, -0.0])) : f32[2]
  %2 = Multiply(%0, %1) : f32[batch,2]
  %3 "total" = Sum(%2, axes=[1]) : f32[batch]
  return %3
end
"""


def varied_graph():
    graph = ir.create_context(version=7).create_graph().set_name("main").add_annotation("SmallState")
    x = graph.input(ir.f32["n", 3], name="x").add_annotation({"Send": [0, 1]}).add_annotation("#1")
    rows = graph.input(ir.named_tuple_type({ir.NULL_HEADER: ir.bit[4], "k": ir.u8[4, 1]}))
    w = graph.parameter("w", np.float32([1, 2, 3]), trainable=False)
    scan = graph.iterate(lambda state, row: (state + row * w, state), w, x.array_to_vector(), reverse=True)
    loop = graph.while_loop(lambda i: i < 5, lambda i: i + 1, 0, max_steps=9)
    branch = graph.cond(loop > 2, lambda: x[..., ::-1], lambda: x[:, :3])
    joined = graph.join(rows, rows, ir.JoinType.Inner, {"k": "k"})
    wide = graph.constant(ir.i128, -(2**127)).truncate(2**100)
    noise = graph.random_normal(type=ir.f32[2], mean=-0.0, stddev=0.1)
    return graph.set_output_node({"a": scan, "b": branch.cast(ir.bf16), "c": (joined, wide, noise)}).finalize()


def round_trip(graph):
    loaded = text.loads(text.dumps(graph))
    assert str(loaded) == str(graph)
    return loaded


def test_the_text_of_a_small_graph():
    graph = ir.create_context().create_graph()
    x = graph.input(ir.f32["batch", 2], name="x")
    graph.set_output_node((x * np.float32([0.1, -0.0])).sum([1]).set_name("total")).finalize()
    assert str(graph) == SMALL


def test_a_round_trip_keeps_everything_but_origins():
    graph = varied_graph()
    loaded = round_trip(graph)
    assert (loaded.name, loaded.annotations, loaded.context.version) == ("main", ("SmallState",), 7)
    assert loaded.retrieve_node("x").annotations == ({"Send": [0, 1]}, "#1")
    assert loaded.buffers["w"].tolist() == [1, 2, 3] and not loaded.parameters
    assert "mean=-0.0" in str(loaded)
    inputs = [np.ones((2, 3), np.float32), {ir.NULL_HEADER: [1, 1, 0, 1], "k": [[1], [2], [3], [4]]}]
    assert repr(ir.evaluate(loaded, inputs, key=1)) == repr(ir.evaluate(graph, inputs, key=1))


def test_loaded_nodes_come_from_their_line():
    assert text.loads(SMALL, name="small.ir").retrieve_node("total").origin == "small.ir:7"


def test_an_unfinished_graph_prints_but_does_not_load():
    graph = ir.create_context().create_graph()
    graph.input(ir.u8)
    assert str(graph).endswith("main graph @0\n  %0 = Input(type=u8) : u8\n")
    with pytest.raises(ir.FormatError, match="expected 'return', got the end of the file"):
        text.loads(str(graph))


def test_the_fingerprint_follows_content_alone():
    def build(unrelated_graphs, last):
        context = ir.create_context()
        for _ in range(unrelated_graphs):
            context.create_graph()
        graph = context.create_graph()
        return graph.set_output_node(graph.constant(np.int32([0] * 999 + [last]))).finalize()

    assert ir.fingerprint(build(0, 1)) == ir.fingerprint(build(3, 1)) != ir.fingerprint(build(0, 2))


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=ascii)
def test_names_stay_text(name):
    graph = ir.create_context().create_graph().set_name(name)
    x = graph.input(ir.named_tuple_type({name: ir.u8[name or "n"]}), name=name).add_annotation(name)
    loaded = round_trip(graph.set_output_node(x[name].print(name)).finalize())
    assert loaded.name == loaded.inputs[0].name == name
    assert loaded.inputs[0].type == x.type
    assert all(line.isprintable() for line in str(graph).split("\n"))


def test_subgraphs_may_share_a_name():
    first, second = (ir.trace(lambda x, n=n: x + n, ir.i32).set_name("step") for n in (1, 2))
    graph = ir.trace(lambda x: x.graph.call(second, [x.graph.call(first, [x])]), ir.i32)
    assert ir.evaluate(round_trip(graph), [0]) == 3


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, False, 0, -(2**127), 2**128 - 1, 1.0, -0.0, 1e-320, 1e300, math.inf, -math.inf, "None", ...),
        *((), (1, (2.0, ("x",))), slice(None, -1, 2), ir.bf16, ir.u8[0, "n", None], ir.tuple_type([ir.bit])),
        *(ir.tuple_type([]), ir.named_tuple_type({}), ir.vector_type(None, ir.vector_type(2, ir.i128))),
    ],
    ids=repr,
)
def test_attribute_values_describe_themselves(value):
    parsed = text.parse_attribute(text.format_attribute(value))
    assert (type(parsed), repr(parsed)) == (type(value), repr(value))


def test_a_nan_attribute_keeps_its_payload():
    bits = struct.pack("Q", 0xFFF8_0000_0000_0123)
    assert struct.pack("d", text.parse_attribute(text.format_attribute(struct.unpack("d", bits)[0]))) == bits


def test_attributes_refer_to_graphs_and_large_values():
    graph, value, large = ir.trace(lambda x: x, ir.u8), store_value(np.arange(100)), {}
    written = text.format_attribute((graph, value), graphs=[graph], large_values=large)
    assert written == f'[@0, stored(i64[100], "{value.digest}")]'
    assert text.parse_attribute(written, graphs=[graph], fetch=lambda of, digest: large[digest]) == (graph, value)


@pytest.mark.parametrize("value", [object(), 10**50])
def test_what_would_not_load_is_not_written(value):
    with pytest.raises(ir.FormatError, match="cannot hold"):
        text.format_attribute(value)


@pytest.mark.parametrize("scalar", [s for s in SCALAR_TYPES.values() if 1 < s.bits < 128 and not s.is_narrow], ids=str)
def test_every_bit_of_an_element_comes_back(scalar):
    array = np.frombuffer(np.random.default_rng(0).bytes(8000), scalar.dtype)
    parsed = text.parse_attribute(text.format_attribute(TypedValue(scalar[len(array)], array)))
    assert parsed.value.tobytes() == array.tobytes()


@pytest.mark.parametrize("scalar", NARROW_TYPES, ids=str)
def test_every_narrow_value_comes_back(scalar):
    """But for which of its NaNs an `f8e5m2` was."""
    array = np.arange(2**scalar.bits, dtype=np.uint8).view(scalar.dtype)
    parsed = text.parse_attribute(text.format_attribute(TypedValue(scalar[len(array)], array)))
    is_number = ~np.isnan(array.astype(np.float32))
    assert parsed.value[is_number].tobytes() == array[is_number].tobytes()
    assert np.isnan(parsed.value[~is_number].astype(np.float32)).all()


def test_nested_and_empty_values_come_back():
    element = ir.named_tuple_type({"a": ir.u128, "b": ir.bit[2], "c": ir.f32[0, 3], "d": ir.tuple_type([])})
    given = {"a": [2**128 - 1, 5], "b": [[0, 1], [1, 1]], "c": np.zeros((2, 0, 3)), "d": ()}
    value = store_value(given, ir.vector_type(2, element))
    parsed = text.parse_attribute(text.format_attribute(value))
    assert parsed == value
    assert [array.shape for array in arrays_of(parsed.value)] == [(2,), (2,), (2, 2), (2, 0, 3)]


def test_comments_spacing_and_labels_are_free():
    edited = "# A note.\n" + SMALL.replace("%2", "%product").replace(", ", " ,\t").replace("\n", "  # Why.\r\n\r\n")
    assert str(text.loads(edited)) == SMALL


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lower-ir 2", "lower-ir 3", "line 1: the file has version 3 .* newer .* upgrade"),
        ("lower-ir 2", "", "line 3: expected the header"),
        (": f32[batch]", ": f32[2]", r"line 7: the file states the type f32\[2\], but Sum gives f32\[batch\]"),
        ("axes=[1]", "axes=[5]", "line 7: .*axis 5 is out of range"),
        ("axes=[1]", "axes=[1], axes=[0]", "'axes' is given twice"),
        ("axes=", "axis=", "did you mean 'axes'"),
        ("Multiply", "Multiplie", "line 6: there is no op named 'Multiplie'; did you mean 'Multiply'"),
        ("Multiply", "custom.Scale", "the custom op 'Scale' is not registered"),
        ("(%0, %1)", "(%0, %3)", "line 6: expected a node that is defined above"),
        ("%2 =", "%1 =", "'%1' is defined twice"),
        ('"total"', '"x"', "the name 'x' is taken"),
        ('"total"', '"total', "closing quote"),
        ("Constant", "Parameter", "a parameter needs a name"),
        ("0.1, -0.0", "0.1", r"expected 2 elements for f32\[2\], got 1"),
        ("0.1", "1e39", "a number that fits f32"),
        ("0.1", "nan(0x1)", "the bits of a NaN"),
        ("f32[2], [0.1, -0.0]", "u8[2], [1, 256]", "256 does not fit u8"),
        ("f32[2], [0.1, -0.0]", "u8[2], [1, 2.0]", "expected an integer, got '2.0'"),
        ("value(f32[2]", "value(f32[n]", "must be sizes"),
        ("value(f32[2], [0.1, -0.0])", 'stored(f32[2], "00")', "no array file is named"),
        ("main graph", "graph", "line 9: expected 'graph', got 'end'"),
        ("return %3", "return %3\ngraph @1", "line 9: expected the last line, 'end', after the main graph"),
        ("\nend", "", "line 8: expected the last line, 'end', got the end of the file; it may have been cut short"),
        ("\nend", "\nend\nlower-ir 2", "line 10: expected the end of the file"),
        (": f32[batch]", ": f32[batch] ! [NaN]", "must be JSON data"),
        ("value(f32[2]", "value(f32[1000000,1000000]", "expected 1000000000000 elements"),
        ("f32[2], [0.1, -0.0]", f"f32[0,{10**30}], []", "no array can hold"),
        ("f32[2], [0.1, -0.0]", f"f32[{'1,' * 100}], [1]", "no array can hold"),
        ("axes=[1]", "axes=[" + "9" * 5000 + "]", "at most 39 digits"),
        ("axes=[1]", "axes=" + "[" * 5000, "nest at most"),
        ("type=f32", "type=" + "(" * 5000, "nest at most"),
        (": f32[batch]", ": f32[batch] ! " + "[" * 100_000, "a JSON list of annotations"),
        ('"total"', '"' + '\\"' * 100_000, "closing quote"),
    ],
    ids=lambda given: given[:30],
)
def test_a_damaged_text_is_refused_with_its_line_and_cause(old, new, message):
    assert old in SMALL
    with pytest.raises(ir.FormatError, match=message) as caught:
        text.loads(SMALL.replace(old, new))
    assert len(str(caught.value)) < 1100


def test_a_type_rule_that_crashes_gives_a_format_error(monkeypatch):
    monkeypatch.setattr(table, "_built_in", dict(table._built_in))
    monkeypatch.setattr(table, "_functions", dict(table._functions))

    @primitive("Careless")
    def careless(a: ir.ArrayType, *, axes: tuple[int, ...]) -> ir.Type:
        return a.with_shape([a.shape[axes[0]]])

    with pytest.raises(ir.FormatError, match=r"line 7: Careless cannot take .*IndexError"):
        text.loads(SMALL.replace("Sum(%2, axes=[1])", "Careless(%2, axes=[])"))


def test_no_part_of_a_file_loads_as_another_graph():
    lines = text.dumps(varied_graph()).splitlines()
    for length in range(len(lines)):
        with pytest.raises(ir.FormatError, match="cut short"):
            text.loads("\n".join(lines[:length]))


def test_a_text_that_is_cut_at_any_character_is_refused():
    whole = str(ir.trace(lambda x: functools.reduce(operator.add, [x] * 13), ir.i32))
    assert whole.endswith("return %12\nend\n")
    for length in range(len(whole) - 1):
        with pytest.raises(ir.FormatError, match="cut short" if length >= len("lower-ir 2") else "expected"):
            text.loads(whole[:length])


def test_version_1_has_no_end_mark_and_is_what_fingerprints_hash():
    old = SMALL.replace("lower-ir 2", "lower-ir 1").removesuffix("end\n")
    assert str(text.loads(old)) == SMALL
    assert ir.fingerprint(text.loads(SMALL)) == hashlib.sha256(old.encode()).hexdigest()


def test_random_damage_gives_a_graph_or_a_format_error():
    original, generator, refused = text.dumps(varied_graph()), random.Random(0), 0
    for _ in range(400):
        at, source = generator.randrange(len(original)), generator.randrange(len(original))
        patch = generator.choice([original[source : source + generator.randrange(12)], "-", "9" * 30, "None", "\0"])
        try:
            round_trip(text.loads(original[:at] + patch + original[at + generator.randrange(4) :]))
        except ir.FormatError:
            refused += 1
    assert 200 < refused < 400
