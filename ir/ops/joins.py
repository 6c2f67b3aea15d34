"""The four joins. Results have a fixed number of rows: nothing is compacted, reordered or multiplied.

A row is live if its bit in the `NULL_HEADER` column is 1, and keyed if it is live and no key of it is masked
out. Keyed rows match when their keys are equal. Backends differ only in how they find the matches.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from ir.core.node import Node
from ir.core.registry.op import Op, Rule
from ir.core.registry.signature import primitive
from ir.errors import GraphError, brief, suggest
from ir.execution.walk import Walk
from ir.ops.common import masked
from ir.ops.sorting import with_column
from ir.padding import helpers
from ir.padding.padder import Padder
from ir.padding.sizes import NoRule
from ir.padding.values import Padded
from ir.types import ArrayType, Dim, TupleType, Type, as_pairs, bit
from ir.types.dimensions import merge, shapes_agree, total
from ir.types.formulas import Formula
from ir.values import Array, Value, arrays_of, map_arrays
from ir.values.tables.layout import NULL_HEADER

Kind = Literal["Inner", "Left", "Union", "Full"]
Pairs = tuple[tuple[str, str], ...]
LastMatch = Callable[[list[Value], Array, list[Value], Array], Array]
"""From a table's key columns and keyed rows, and a probe's: each probe row's last match, or -1."""


def _as_headers(given: Any) -> Pairs:
    pairs = tuple(as_pairs(given, "name"))
    if not pairs or len(dict(pairs)) != len(pairs) or not all(isinstance(name, str) for _, name in pairs):
        raise GraphError(f"expected a dict from the first table's key columns to the second's, got {brief(given)}")
    return pairs


Headers = Annotated[Pairs, _as_headers]


def _columns(table: TupleType, which: str, has_masks: bool) -> tuple[Dim, dict[str, ArrayType]]:
    """A table's row count, and the type of each column's data."""
    null = table.fields.get(NULL_HEADER)
    if not isinstance(null, ArrayType) or null.scalar is not bit or null.rank != 1:
        raise GraphError(f"the {which} table needs a column named ir.NULL_HEADER of type bit[n], got {null or 'none'}")
    rows, columns = [null.shape[0]], {}
    for name, column in table.fields.items():
        if name == NULL_HEADER:
            continue
        data = column
        if has_masks:
            match column:
                case TupleType((ArrayType((mask_rows,), scalar), data), None) if scalar is bit:
                    rows.append(mask_rows)
                case _:
                    raise GraphError(f"column {name!r} of the {which} table must be (bit[n], data), got {column}")
        if not isinstance(data, ArrayType) or not data.shape:
            raise GraphError(f"column {name!r} of the {which} table must hold an array, got {data}")
        rows.append(data.shape[0])
        columns[name] = data
    return merge(rows, f"the {which} table's row counts"), columns


def _check_keys(first: dict[str, ArrayType], second: dict[str, ArrayType], headers: Pairs) -> None:
    for pair in headers:
        for name, columns, which in zip(pair, (first, second), ("first", "second"), strict=True):
            if name == NULL_HEADER:
                raise GraphError("the null column cannot be a key")
            if name not in columns:
                raise GraphError(f"the {which} table has no column {name!r}{suggest(name, columns)}")
        left, right = first[pair[0]], second[pair[1]]
        if left.scalar is not right.scalar or not shapes_agree(left.shape[1:], right.shape[1:]):
            raise GraphError(f"the keys {pair[0]!r} and {pair[1]!r} must have like rows, got {left} and {right}")
        if left.scalar.is_float:
            raise GraphError(f"the key {pair[0]!r} holds floats, which do not compare exactly; cast it to integers")


def _join_type(a: TupleType, b: TupleType, kind: Kind, headers: Pairs, has_masks: bool) -> Type:
    (first_rows, first), (second_rows, second) = (_columns(a, "first", has_masks), _columns(b, "second", has_masks))
    _check_keys(first, second, headers)
    added = {name: data for name, data in second.items() if name not in dict(headers).values()}
    if clashes := [name for name in added if name in first]:
        raise GraphError(f"both tables have a column {clashes[0]!r}, which is no key of the second; rename one")
    rows = first_rows if kind in ("Inner", "Left") else total([first_rows, second_rows])
    mask = ArrayType((rows,), bit)
    result: dict[str, Type] = dict.fromkeys(a.fields, mask)
    for name, data in (first | added).items():
        column = data.with_shape((rows, *data.shape[1:]))
        result[name] = TupleType((mask, column)) if has_masks else column
    return TupleType(tuple(result.values()), tuple(result))


def _define(name: str, has_masks: bool, doc: str) -> Op:
    def type_rule(a: TupleType, b: TupleType, *, t: Kind, headers: Headers) -> Type:
        return _join_type(a, b, t, headers, has_masks)

    return primitive(name, doc=doc)(type_rule)


join = _define(
    "Join",
    False,
    """Joins two tables on the key columns that `headers` pairs. Each has an `ir.NULL_HEADER` column of live rows.

The result has `a`'s columns, then `b`'s non-key ones. Inner and Left give a row for each of `a`; Union and Full
give one for each of `a`, then one for each of `b`. A row that the join leaves out is all zeros, with null bit 0.
Keys should be distinct: of duplicates a lookup finds the last, as CipherCore's evaluator does.""",
)
join_with_column_masks = _define(
    "JoinWithColumnMasks",
    True,
    """As `join`, with each column a pair `(mask, data)`. Data under a 0 mask comes out as zeros.

A live row with a masked-out key matches nothing, and is kept by Left, Union and Full.""",
)


@dataclass(frozen=True)
class _Table:
    walk: Walk
    live: Array
    data: dict[str, Value]
    masks: dict[str, Array]
    """Empty for a join without masks."""

    @classmethod
    def read(cls, walk: Walk, value: Value, of: TupleType) -> "_Table":
        columns = dict(zip(of.fields, value, strict=True))
        live = columns.pop(NULL_HEADER)
        pairs = {name: column for name, column in columns.items() if isinstance(column, tuple)}
        data = columns | {name: pair[1] for name, pair in pairs.items()}
        return cls(walk, live, data, {name: pair[0] for name, pair in pairs.items()})

    def keys(self, names: list[str]) -> tuple[list[Value], Array]:
        keyed = self.live
        for name in names if self.masks else ():
            keyed = keyed & self.masks[name]
        return [self.data[name] for name in names], keyed

    def column(self, name: str, keep: Array, rows: Array | None = None) -> Value:
        """A result column: this one's entries, at `rows` if given, and blank where `keep` is 0."""
        xp = self.walk.xp

        def pick(array: Array) -> Array:
            if rows is None:
                return array
            if array.shape[0] == 0:
                return xp.zeros((*keep.shape, *array.shape[1:]), array.dtype)
            return self.walk.take(array, xp.maximum(rows, 0), 0)

        data = map_arrays(pick, self.data[name])
        mask = keep & pick(self.masks[name]) if self.masks else keep
        data = masked(xp, mask.reshape(mask.shape + (1,) * (len(data.shape) - 1)), data)
        return (mask, data) if self.masks else data


def join_rule(last_match: LastMatch) -> Rule:
    """The rule of both joins, for a backend that finds matches with this function."""

    def rule(walk: Walk, a: Value, b: Value, *, t: Kind, headers: Pairs) -> Value:
        first, second = map(_Table.read, (walk, walk), (a, b), [each.tuple_type for each in walk.node.operands])
        partner = dict(headers)
        first_keys, second_keys = first.keys(list(partner)), second.keys(list(partner.values()))
        added = [name for name in second.data if name not in partner.values()]

        found = last_match(*second_keys, *first_keys)
        matched = found >= 0
        kept = matched if t == "Inner" else first.live if t == "Left" else first.live & ~matched
        upper = {NULL_HEADER: kept} | {name: first.column(name, kept) for name in first.data}
        upper |= {name: second.column(name, kept & matched, found) for name in added}
        if t in ("Inner", "Left"):
            return tuple(upper[name] for name in walk.node.tuple_type.fields)

        found = last_match(*first_keys, *second_keys) if t == "Full" else walk.xp.full(second.live.shape, -1, np.int32)
        lower = {NULL_HEADER: second.live} | {name: second.column(name, second.live) for name in added}
        for name in first.data:
            lower[name] = (
                second.column(partner[name], second.live) if name in partner else first.column(name, found >= 0, found)
            )
        return tuple(
            map_arrays(lambda *parts: walk.xp.concatenate(parts), upper[name], lower[name])
            for name in walk.node.tuple_type.fields
        )

    return rule


def _last_match(table: list[Value], table_keyed: Array, probe: list[Value], probe_keyed: Array) -> Array:
    def keyed_rows(columns: list[Value], keyed: Array) -> list[tuple[int, bytes]]:
        arrays = list(arrays_of(tuple(columns)))
        return [(int(row), b"".join(array[row].tobytes() for array in arrays)) for row in np.flatnonzero(keyed)]

    last = {key: row for row, key in keyed_rows(table, table_keyed)}
    found = np.full(probe_keyed.shape, -1, np.int32)
    for row, key in keyed_rows(probe, probe_keyed):
        found[row] = last.get(key, -1)
    return found


join.rule("numpy")(join_rule(_last_match))
join_with_column_masks.rule("numpy")(join_rule(_last_match))


@join.rule("padding")
@join_with_column_masks.rule("padding")
def _padded_join(p: Padder, a: Padded, b: Padded, *, t: Kind, headers: Pairs) -> Node:
    """A padded row is one that is not live."""
    for table, keys in (a, dict(headers)), (b, dict(headers).values()):
        assert isinstance(table.type, TupleType)
        if any(
            not leaf.with_shape(leaf.shape[1:]).is_concrete for key in keys for leaf in table.type.fields[key].leaves()
        ):
            raise NoRule("only the rows of a key may be padded")
    joined = p.apply(*(with_column(table, NULL_HEADER, lambda live: live.filled(0)) for table in (a, b)))
    rows = next(a.type.leaves()).shape[0]
    if t in ("Inner", "Left") or not isinstance(rows, Formula):
        return joined
    places, true = p.graph.arange(joined[NULL_HEADER].shape[0]), p.sizes.value(rows)
    return helpers.pick(joined, (places < true).where(places, places - true + p.sizes.capacity(rows)), axis=0)
