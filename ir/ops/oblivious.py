"""The steps of CipherCore's private joins: cuckoo tables, switching maps, segmented sums and shards."""

import math
from typing import Any, NoReturn

import numpy as np

from ir import limits
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import Bits, composite, primitive
from ir.errors import GraphError, UnsupportedError, brief
from ir.execution.walk import Walk
from ir.ops.common import EXACT, common_scalar, require_kind, require_rank
from ir.ops.joins import NULL_HEADER
from ir.padding.rules import Refusal, at_capacity, pads_by
from ir.types import ArrayType, TupleType, Type, bit, i32, is_size, u64
from ir.types.dimensions import merge, shapes_agree, total
from ir.values import Array, Value, filled

EMPTY = np.uint64(2**64 - 1)
"""What a slot of a cuckoo table holds when no row is in it."""
MAX_EVICTIONS = 100


@primitive("CuckooHash", effects=Effect.FAILS)
def cuckoo_hash(rows: Bits, matrices: Bits) -> Type:
    """For rows `bit[..., n, b]` and three or more hash matrices `bit[h, m, b]`, tables `u64[..., 2^m]` of row numbers.

    Rows go in, in order, by their first hash, and an evicted row moves on to its next. Empty slots hold 2^64 - 1.
    The run fails if 100 placements in a row all evict.
    """
    require_rank(rows, 2, "rows")
    if matrices.rank != 3:
        raise GraphError(f"the hash matrices must be bit[h,m,b], got {matrices}")
    functions, bits, width = matrices.shape
    merge([rows.shape[-1], width], "the widths of the rows and of the hash matrices")
    if (is_size(functions) and functions < 3) or (is_size(bits) and bits > 63):
        raise GraphError(f"expected 3 or more hash matrices of at most 63 rows, got {matrices}")
    return ArrayType((*rows.shape[:-2], 2**bits if is_size(bits) else None), u64)


def hashed_slots(xp: Any, rows: Array, matrices: Array) -> Array:
    """`int64[tables, n * h]`: each row's slots, for one function after another."""
    parities = xp.einsum("...b,hmb->...hm", rows.astype(np.int32), matrices.astype(np.int32)) & 1
    slots = (parities.astype(np.int64) << np.arange(matrices.shape[1], dtype=np.int64)).sum(-1)
    return slots.reshape(math.prod(rows.shape[:-2]), rows.shape[-2] * matrices.shape[0])


def cuckoo_tables(walk: Walk, entries: Array, placed: Array, functions: int) -> Array:
    """The result, from tables of positions in `hashed_slots` or -1, and whether all rows found a place."""
    walk.check(placed, f"no place for a row after {MAX_EVICTIONS} evictions; use larger or other hash matrices")
    return walk.xp.where(entries < 0, EMPTY, (entries // functions).astype(np.uint64)).reshape(walk.shape)


@cuckoo_hash.rule("numpy")
def _cuckoo_hash(walk: Walk, rows: Array, matrices: Array) -> Array:
    functions, all_slots = len(matrices), hashed_slots(np, rows, matrices).tolist()
    tables = np.full((len(all_slots), walk.shape[-1]), -1)
    placed = all(
        _insert(table, slots, entry, functions)
        for table, slots in zip(tables, all_slots, strict=True)
        for entry in range(0, len(slots), functions)
    )
    return cuckoo_tables(walk, tables, placed, functions)


def _insert(table: Array, slots: list[int], entry: int, functions: int) -> bool:
    for _ in range(MAX_EVICTIONS):
        evicted, table[slots[entry]] = int(table[slots[entry]]), entry
        if evicted < 0:
            return True
        entry = with_next_function(evicted, functions)
    return False


def with_next_function(entry: Any, functions: int) -> Any:
    return entry - entry % functions + (entry + 1) % functions


def _require_u64_array(a: ArrayType) -> None:
    if a.scalar is not u64 or not a.shape:
        raise GraphError(f"expected an array of u64, got {a}")


def _shuffled_order(walk: Walk, keys: Array) -> Array:
    """The positions that sort the last axis, with ties in random order."""
    high, low = walk.random_words(walk.next_key(), (2, *keys.shape))
    return walk.xp.lexsort((low, high, keys), axis=-1)


@primitive("CuckooToPermutation", effects=Effect.FAILS | Effect.RANDOM)
def cuckoo_to_permutation(table: ArrayType) -> Type:
    """Fills the empty slots of cuckoo tables with the unused numbers, in random order, which makes permutations.

    The run fails unless the `k` other slots of each table hold 0 to `k - 1`.
    """
    _require_u64_array(table)
    return table


@cuckoo_to_permutation.rule("any")
def _cuckoo_to_permutation(walk: Walk, table: Array) -> Array:
    ranks = walk.xp.argsort(_shuffled_order(walk, table), axis=-1).astype(np.uint64)
    is_valid = (table == ranks) | (table == EMPTY)
    walk.check(is_valid, "the k occupied slots of a cuckoo table must hold each of 0 to k - 1 once")
    return ranks


@primitive("DecomposeSwitchingMap", effects=Effect.FAILS | Effect.RANDOM)
def decompose_switching_map(indices: ArrayType, *, n: int) -> Type:
    """Splits each last-axis row `x` of at most `n` indices below `n` into `(first, (copies, flags), second)`.

    Then `x[i] = first[copies[second[i]]]`. `second` groups equal indices, in order of appearance. `copies` points
    at the head of each group, and `flags` is 0 there. `first` has no repeats: off the heads it is random.
    """
    _require_u64_array(indices)
    if not 0 <= n < 2**64:
        raise GraphError(f"n must be from 0 to 2^64 - 1, got {brief(n)}")
    return TupleType((indices, TupleType((indices, indices.with_scalar(bit))), indices))


@decompose_switching_map.rule("any")
def _decompose_switching_map(walk: Walk, indices: Array, *, n: int) -> Value:
    xp, shape, length = walk.xp, indices.shape, indices.shape[-1]
    walk.check(indices < np.uint64(n), f"index {{value}} is out of range for a length of {n}", indices)
    if indices.size and length > n:
        walk.check(xp.zeros((), bool), f"a row of {length} indices cannot be spread over n={n} places")
    if not indices.size or length > n:
        return filled(xp, walk.type)

    # Each row gets a range of numbers of its own, so that all are handled as one.
    rows = indices.size // length
    numbers = (indices.reshape(rows, length).astype(np.int64) + n * xp.arange(rows)[:, None]).reshape(-1)
    by_number, possible = xp.argsort(numbers, stable=True), xp.arange(rows * n)
    appearances = walk.take(by_number, xp.minimum(xp.searchsorted(numbers[by_number], possible), numbers.size - 1), 0)
    heads = walk.take(appearances, numbers, 0)
    grouped = xp.argsort(heads, stable=True)
    second = xp.argsort(grouped)
    copies = second[heads[grouped]]
    flags = (copies != xp.arange(numbers.size)).reshape(rows, length)

    absent = _shuffled_order(walk, (numbers[appearances] == possible).reshape(rows, n))
    spare = xp.take_along_axis(absent, xp.cumsum(flags, axis=1) - flags, axis=1)
    first = xp.where(flags, spare, numbers[grouped].reshape(rows, length) % n)
    first, copies, second = (x.astype(np.uint64).reshape(shape) for x in (first, copies % length, second % length))
    return first, (copies, flags.reshape(shape)), second


@primitive("SegmentCumSum", function_name="segment_cumsum")
def segment_cumsum(a: ArrayType, continues: Bits, first: ArrayType) -> Type:
    """Prefix sums that restart: `result[0] = first` and `result[i + 1] = a[i] + continues[i] * result[i]`."""
    require_rank(a, 1)
    require_kind(a, EXACT)
    common_scalar(a, first)
    if not shapes_agree(continues.shape, a.shape[:1]):
        raise GraphError(f"expected one bit for each row of {a}, got {continues}")
    if not shapes_agree(first.shape, a.shape[1:]):
        raise GraphError(f"the first row must be {a.with_shape(a.shape[1:])}, got {first}")
    return a.with_shape((total([a.shape[0], 1]), *a.shape[1:]))


@composite(segment_cumsum)
def _segment_cumsum(a: Node, continues: Node, first: Node) -> Node:
    """Sums throughout, and takes off what came before each segment, which is exact in a ring."""
    graph = a.graph
    terms = graph.concatenate([first[None], a])
    starts = graph.concatenate([graph.zeros(bit[1]), ~continues])
    segments, sums = starts.cast(i32).cum_sum(0), terms.cum_sum(0)
    zeros = graph.zeros(terms.type)
    before = starts[(..., *[None] * len(first.shape))].where(sums - terms, zeros)
    return sums - zeros.scatter(segments, before, combine="add").gather(segments)


def _shard_table(table: TupleType, has_masks: bool, shards: int, size: int, headers: tuple[str, ...]) -> TupleType:
    """The type of one shard."""
    if not (1 <= shards <= limits.type_parts and size >= 1):
        raise GraphError(f"expected 1 to {limits.type_parts} shards of 1 or more rows, got {shards} of {size}")
    if not headers or len(set(headers)) != len(headers):
        raise GraphError(f"expected one or more distinct headers, got {brief(list(headers))}")
    for header in headers:
        table.position(header)
    columns = {name: _arrays(name, column, has_masks) for name, column in table.fields.items()}
    rows = merge((array.shape[0] for arrays in columns.values() for array in arrays), "the columns' row counts")
    if is_size(rows) and rows > shards * size:
        raise GraphError(f"{rows} rows do not fit {shards} shards of {size}")
    resized = [tuple(array.with_shape((size, *array.shape[1:])) for array in arrays) for arrays in columns.values()]
    return TupleType(tuple(TupleType(arrays) if len(arrays) > 1 else arrays[0] for arrays in resized), table.names)


def _arrays(name: str, column: Type, has_masks: bool) -> list[ArrayType]:
    is_masked = has_masks and name != NULL_HEADER
    match column:
        case ArrayType(shape=(_, *_)) if not is_masked:
            return [column]
        case TupleType((ArrayType(shape=(_,)) as mask, ArrayType(shape=(_, *_)) as data), None):
            if is_masked and mask.scalar is bit:
                return [mask, data]
    raise GraphError(f"column {name!r} must be {'a pair (bit[n], array)' if is_masked else 'an array'}, got {column}")


@primitive("Shard", effects=Effect.FAILS)
def shard(table: TupleType, *, num_shards: int, shard_size: int, shard_headers: tuple[str, ...]) -> Type:
    """A tuple of pairs (row mask, table) with `shard_size` rows each. As in CipherCore, it cannot run."""
    piece = _shard_table(table, False, num_shards, shard_size, shard_headers)
    return TupleType((TupleType((bit[shard_size], piece)),) * num_shards)


@primitive("ShardWithColumnMasks", effects=Effect.FAILS)
def shard_with_column_masks(
    table: TupleType, *, num_shards: int, shard_size: int, shard_headers: tuple[str, ...]
) -> Type:
    """`shard` for columns that are pairs (mask, data), giving a tuple of such tables. It cannot run either."""
    return TupleType((_shard_table(table, True, num_shards, shard_size, shard_headers),) * num_shards)


@shard.rule("any")
@shard_with_column_masks.rule("any")
def _refuse(walk: Walk, table: Value, **attrs: Any) -> NoReturn:
    raise UnsupportedError.at(
        walk.culprit, "CipherCore gives the op a type but no result, so it cannot run; split the table with gather"
    )


pads_by(at_capacity, segment_cumsum)
pads_by(
    Refusal("where a row lands depends on all the others"), cuckoo_hash, cuckoo_to_permutation, decompose_switching_map
)
pads_by(Refusal("it cannot run at any size"), shard, shard_with_column_masks)
