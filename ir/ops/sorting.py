"""Stable sorts of tables. A table is a named tuple of arrays that share their first dimension."""

from collections.abc import Callable

import numpy as np

from ir.core.node import Node
from ir.core.registry.signature import primitive
from ir.errors import GraphError
from ir.execution.walk import Walk
from ir.ops.common import widen
from ir.padding.padder import Padder
from ir.padding.rules import keeps_apart
from ir.padding.values import Padded, last_in_order
from ir.types import ArrayType, TupleType, Type, bit
from ir.types.dimensions import merge
from ir.values import Array, Value, Wide, map_arrays, to_integers


def _key_column(table: TupleType, key: str) -> ArrayType:
    position = table.position(key)
    columns = []
    for name, column in table.fields.items():
        if not isinstance(column, ArrayType) or not column.shape:
            raise GraphError(f"column {name!r} must be an array, got {column}")
        columns.append(column)
    merge((column.shape[0] for column in columns), "the columns' row counts")
    return columns[position]


def take_rows(walk: Walk, table: Value, rows: Array) -> Value:
    return map_arrays(lambda array: walk.take(array, rows, 0) if array.size else array, table)


@primitive("Sort")
def sort(a: TupleType, *, key: str) -> Type:
    """Sorts the rows of a table, stably, by a key column `bit[n, b]`.

    Bit 0 of a key is its most significant, the opposite of `a2b`; `sort_by_integer_key` sorts by number.
    """
    column = _key_column(a, key)
    if column.scalar is not bit or column.rank != 2:
        raise GraphError(f"the key column must be bit[n,b], got {column}; for numbers use sort_by_integer_key")
    return a


@sort.rule("numpy")
def _sort(walk: Walk, a: Value, *, key: str) -> Value:
    packed = np.packbits(a[walk.node.tuple_type.position(key)], axis=1)
    return take_rows(walk, a, np.lexsort(packed.T[::-1])) if packed.size else a


@primitive("SortByIntegerKey")
def sort_by_integer_key(a: TupleType, *, key: str) -> Type:
    """Sorts the rows of a table, stably, by a column of rank 1. Floats work too: -0 equals 0, and NaN is last."""
    if (column := _key_column(a, key)).rank != 1:
        raise GraphError(f"the key column must have rank 1, got {column}")
    return a


@sort_by_integer_key.rule("numpy")
def _sort_by_integer_key(walk: Walk, a: Value, *, key: str) -> Value:
    column = a[walk.node.tuple_type.position(key)]
    return take_rows(
        walk, a, np.argsort(to_integers(column) if isinstance(column, Wide) else widen(column), kind="stable")
    )


def with_column(table: Padded, name: str, change: Callable[[Padded], Padded]) -> Node:
    assert isinstance(table.type, TupleType)
    columns = dict(zip(table.type.fields, table.members, strict=True))
    columns[name] = change(columns[name])
    return table.node.graph.as_node({each: column.node for each, column in columns.items()})


@sort.rule("padding")
@keeps_apart
def _padded_sort(p: Padder, a: Padded, *, key: str) -> Node:
    return p.apply(with_column(a, key, lambda column: column.filled(1)))


@sort_by_integer_key.rule("padding")
@keeps_apart
def _padded_sort_by_integer_key(p: Padder, a: Padded, *, key: str) -> Node:
    return p.apply(with_column(a, key, lambda column: column.filled(last_in_order(column.scalar))))
