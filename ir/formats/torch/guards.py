"""What PyTorch took for granted of the inputs' sizes while it traced, as checks."""

import ast
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch.export import ExportedProgram

from ir.core.graph import Graph
from ir.errors import UnsupportedError
from ir.formats.torch.operators import numbers
from ir.formats.torch.sizes import NoFormula, Sizes, label_of

_SIZE = re.compile(r"L((?:\[[^]]*\]|\.\w+)+?)\.size\(\)\[(\d+)\]")
_LAYOUT = re.compile(r"\.stride\(\)|\.storage_offset\(\)")
_NAMES: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.USub: "neg", ast.Not: "sym_not", ast.And: "and_", ast.Or: "or_"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
_SIGNS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_CALLS = {"max": "sym_max", "min": "sym_min", "float": "sym_float", "int": "trunc", "sqrt": "_sym_sqrt"}
_ADVICE = "PyTorch exported the program only for sizes with {}; export it with an example like this input"


def add_guards(
    graph: Graph, program: ExportedProgram, branches: Sequence[Any], sizes: Sizes, shapes: Mapping[str, Any]
) -> None:
    """`shapes` has each input's, by the label of its place. `branches` are further conditions, in SymPy."""
    for text, holds in dict(
        [*_ranges(program, sizes), *_conditions(program, shapes), *(_relation(each, sizes) for each in branches)]
    ).items():
        if holds is not True:
            graph.assert_(_ADVICE.format(text), holds, ())


def _ranges(program: ExportedProgram, sizes: Sizes) -> Iterator[tuple[str, Any]]:
    """A least size of 2 is only how PyTorch traces, and its own programs take 0 and 1 too."""
    for symbol, limits in program.range_constraints.items():
        if (size := sizes.symbols.get(symbol)) is not None:
            if limits.lower > 2:
                yield f"{size} >= {limits.lower}", numbers.apply("ge", size, int(limits.lower))
            if limits.upper < 2**31:
                yield f"{size} <= {limits.upper}", numbers.apply("le", size, int(limits.upper))


def _relation(relation: Any, sizes: Sizes) -> tuple[str, Any]:
    try:
        left, right = map(sizes.of_expression, relation.args if relation.is_Relational else [relation] * 2)
    except NoFormula:
        raise UnsupportedError(
            f"the module branches on `{relation}`, which cannot be checked; use fixed sizes"
        ) from None
    return f"{left} {relation.rel_op} {right}", numbers.apply(_SIGNS[relation.rel_op], left, right)


def _conditions(program: ExportedProgram, shapes: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """They are Python's expressions, which are parsed and never run."""
    for code in program._guards_code:
        if not _LAYOUT.search(code):
            try:
                holds = _value(ast.parse(code, mode="eval").body, shapes)
                yield _SIZE.sub(lambda found: str(_size(found, shapes)), code), holds
            except (NoFormula, KeyError, SyntaxError):
                raise UnsupportedError(f"PyTorch's guard `{code}` cannot be checked; export with fixed sizes") from None


def _size(found: re.Match[str], shapes: Mapping[str, Any]) -> Any:
    """An argument that `**keywords` has collected is ours by its own name."""
    label = label_of(found[1])
    return shapes[label if label in shapes else label_of(found[1].partition("]")[2])][int(found[2])]


def _value(tree: ast.expr, shapes: Mapping[str, Any]) -> Any:
    def applied(name: str, *operands: ast.expr) -> Any:
        return numbers.apply(name, *(_value(each, shapes) for each in operands))

    match tree:
        case ast.Constant(value):
            return value
        case ast.Subscript() if found := _SIZE.fullmatch(ast.unparse(tree)):
            return _size(found, shapes)
        case ast.Attribute(ast.Name("math"), "inf"):
            return math.inf
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return applied(_NAMES[type(op)], left, right)
        case ast.Compare(left, [op, *ops], [middle, *rest]):
            return applied("and_", ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest))
        case ast.UnaryOp(op, operand):
            return applied(_NAMES[type(op)], operand)
        case ast.BoolOp(op, [first, second, *rest]):
            return applied(_NAMES[type(op)], first, ast.BoolOp(op, [second, *rest]) if rest else second)
        case ast.IfExp(test, body, otherwise):
            return applied("sym_ite", test, body, otherwise)
        case ast.Call(function, [first, second, *rest]) if rest:
            return _value(ast.Call(function, [ast.Call(function, [first, second], []), *rest], []), shapes)
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), operands):
            return applied(_CALLS.get(name, name), *operands)
    raise NoFormula
