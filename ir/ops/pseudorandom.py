"""Values made from streams of bytes: random ones, and those of CipherCore's pseudo-random function.

`PRF` and `PermutationFromPRF` are each a `PRFStreams` and then an op that reads the bytes. One `PRFStreams` can
serve all the nodes that share a key.
"""

import itertools
import math
from typing import Any

import numpy as np

from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import Bits, Ints, composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError, brief
from ir.execution.walk import Walk
from ir.ops.common import EXACT, require_kind
from ir.padding import helpers
from ir.padding.padder import Padder
from ir.padding.regrouping import regrouped
from ir.padding.rules import at_capacity, pads_by
from ir.padding.sizes import NoRule
from ir.padding.values import Padded, at_least, fitted
from ir.types import ArrayType, TupleType, Type, VectorType, bit, is_size, is_symbolic, u8, u64
from ir.types.dimensions import product, shapes_agree, size, sizes, total
from ir.values import Array, Value, Wide, aes, filled

_MAX_BLOCKS = 2**32
_MAX_SHUFFLED = 2**30
_BIT_MASKS = np.array([1 << position for position in range(8)], np.uint8)


def packed_size(of: Type) -> int:
    """How many bytes a value takes when each leaf is packed on its own."""
    if isinstance(of, ArrayType):
        return -(-math.prod(sizes(of.shape)) * of.scalar.bits // 8)
    return sum(map(packed_size, of.members)) * (size(of.length) if isinstance(of, VectorType) else 1)


def unpack(xp: Any, stream: Array, of: Type) -> Value:
    """The value at the start of the last axis of `stream`, whose other axes are those of the enclosing vectors."""
    outer, length = stream.shape[:-1], packed_size(of)
    if isinstance(of, TupleType):
        starts = itertools.accumulate(map(packed_size, of.elements), initial=0)
        return tuple(unpack(xp, stream[..., i:], member) for member, i in zip(of.elements, starts, strict=False))
    stream = stream[..., :length]
    if isinstance(of, VectorType):
        return unpack(xp, stream.reshape(*outer, of.length, packed_size(of.element)), of.element)
    assert isinstance(of, ArrayType)
    shape = outer + of.shape
    if 0 in shape:
        return filled(xp, of.with_shape(shape))
    if of.scalar is bit:
        return _unpack_bits(stream, math.prod(sizes(of.shape))).reshape(shape)
    words = _regrouped(xp, stream, of.scalar.dtype)
    if not of.scalar.is_wide:
        return words.reshape(shape)
    return Wide(words[..., 0::2].reshape(shape), words[..., 1::2].reshape(shape), of.scalar.is_signed)


def _regrouped(xp: Any, array: Array, dtype: np.dtype[Any]) -> Array:
    """The last axis, from bytes to words or back. XLA cannot settle symbolic sizes through such a bitcast."""
    if not any(map(is_symbolic, array.shape)):
        return xp.array(array).view(dtype)  # A copy, since NumPy is slow on words that are not aligned.
    *outer, length = array.shape
    width = max(array.dtype.itemsize, dtype.itemsize)
    shifts = np.arange(0, 8 * width, 8, dtype=f"u{width}")
    if dtype.itemsize == 1:
        return (array[..., None] >> shifts).astype(dtype).reshape(*outer, length * width)
    groups = array.reshape(*outer, length // width, width).astype(shifts.dtype)
    return (groups << shifts).sum(-1, shifts.dtype).astype(dtype)


def _unpack_bits(stream: Array, count: int) -> Array:
    if spare := -count % 8:
        shifts = np.zeros(stream.shape[-1], np.uint8)
        shifts[-1] = spare
        stream = stream >> shifts
    return (stream[..., None] & _BIT_MASKS != 0).reshape(*stream.shape[:-1], count + spare)[..., :count]


def _require_exact(of: Type) -> None:
    for leaf in of.leaves():
        require_kind(leaf, EXACT)


def _require_stream(stream: ArrayType, needed: int) -> None:
    if stream.scalar is not u8 or stream.rank != 1 or (is_size(stream.shape[0]) and stream.shape[0] < needed):
        raise GraphError(f"expected u8[n] with n at least {needed}, got {stream}")


@primitive("FromBytes")
def from_bytes(stream: ArrayType, *, type: Type) -> Type:
    """The bits and integers of a type, read depth first from the start of a `u8` array, as `prf` reads them.

    Integers are little-endian. A leaf of bits starts a new byte and is packed lowest bit first, except that it
    takes the highest bits of a last byte that it does not fill.
    """
    _require_exact(type)
    _require_stream(stream, packed_size(type) if type.is_concrete else 0)
    return type


from_bytes.rule("numpy")(lambda walk, stream, *, type: unpack(np, stream, type))


@primitive("Random", effects=Effect.RANDOM)
def random(*, type: Type) -> Type:
    """Uniform bits and integers, in any containers. They come from the `key=` of the call, and are no secret."""
    _require_exact(type)
    return type


@random.rule("any")
def _random(walk: Walk, *, type: Type) -> Value:
    words = walk.random_words(walk.next_key(), (-(-packed_size(type) // 4),))
    return unpack(walk.xp, _regrouped(walk.xp, words, np.dtype(np.uint8)), type)


def _require_key(key: ArrayType, *ivs: int) -> None:
    if not shapes_agree(key.shape, (128,)):
        raise GraphError(f"the key must be bit[128], got {key}")
    for iv in ivs:
        if not 0 <= iv < 2**64:
            raise GraphError(f"iv must be from 0 to 2^64 - 1, got {brief(iv)}")


@primitive("PRFStreams", function_name="prf_streams", traits=Trait.OWN_KERNEL)
def prf_streams(key: Bits, *, requests: tuple[Ints, ...]) -> Type:
    """A tuple with one `u8[16 * blocks]` for each request `(iv, blocks)`: AES-128 in counter mode.

    Block `j` is the encryption of the little-endian number `iv * 2^64 + j`.
    """
    if not requests or any(len(request) != 2 or not 0 <= request[1] <= _MAX_BLOCKS for request in requests):
        raise GraphError(f"expected one or more pairs (iv, blocks), with 0 to 2^32 blocks, got {brief(requests)}")
    _require_key(key, *(iv for iv, _ in requests))
    return TupleType(tuple(u8[aes.BLOCK_BYTES * blocks] for _, blocks in requests))


def split_streams(blocks: Array, requests: tuple[Ints, ...]) -> Value:
    stream = blocks.reshape(-1)
    bounds = itertools.accumulate((aes.BLOCK_BYTES * count for _, count in requests), initial=0)
    return tuple(stream[start:stop] for start, stop in itertools.pairwise(bounds))


@prf_streams.rule("numpy")
def _prf_streams(walk: Walk, key: Array, *, requests: tuple[Ints, ...]) -> Value:
    counters = np.concatenate([aes.counter_blocks(*request) for request in requests])
    return split_streams(aes.encrypt(np.packbits(key, bitorder="little"), counters), requests)


def _stream(key: Node, iv: int, length: int) -> Node:
    return prf_streams(key, requests=[(iv, -(-length // aes.BLOCK_BYTES))])[0]


@primitive("PRF", function_name="prf")
def prf(key: Bits, *, iv: int, type: Type) -> Type:
    """The bits and integers that a `bit[128]` key and a number determine: `from_bytes` of a `prf_streams` stream."""
    _require_key(key, iv)
    _require_exact(type)
    return type


composite(prf)(lambda key, *, iv, type: from_bytes(_stream(key, iv, packed_size(type)), type=type))


def draw_bytes(position: int) -> int:
    """How many bytes the shuffle reads to choose a place from 0 to `position`."""
    return (position.bit_length() + 7) // 8 + 1


def most_draws(n: int) -> int:
    """A number of draws that a shuffle of `n` exceeds with a probability below 2^-256.

    Each is rejected with a probability below 1/256, and `(e * draws / spare) ** spare` bounds the ways to place
    `spare` rejections. There are only 2^192 pairs of key and iv, so none can be expected to need more.
    """
    spare = 32
    while spare * math.log2(math.e * (n + spare) / spare / 256) > -256:
        spare += spare // 8
    return n - 1 + spare


def _shuffled_type(n: int) -> ArrayType:
    if not 1 <= n <= _MAX_SHUFFLED:
        raise GraphError(f"n must be from 1 to 2^30, got {brief(n)}")
    return u64[n]


@primitive("PermutationFromBytes")
def permutation_from_bytes(stream: ArrayType, *, n: int) -> Type:
    """The `u64[n]` that a Fisher-Yates shuffle makes of uniform bytes, as `permutation_from_prf` reads them.

    Draws that would bias the result are rejected, so the stream needs spare bytes; the error for a short one says
    how many. Bytes that are far from uniform can use all those up, and the places left are then not shuffled.
    """
    result = _shuffled_type(n)
    _require_stream(stream, most_draws(n) * draw_bytes(n - 1))
    return result


@permutation_from_bytes.rule("numpy")
def _permutation_from_bytes(walk: Walk, stream: Array, *, n: int) -> Array:
    data, order = stream.tobytes(), list(range(n))
    position, start = 1, 0
    for _ in range(most_draws(n)):
        if position == n:
            break
        length = draw_bytes(position)
        draw = int.from_bytes(data[start : start + length], "little")
        start += length
        if draw < 256**length - 256**length % (position + 1):
            other = draw % (position + 1)
            order[position], order[other] = order[other], position
            position += 1
    return np.array(order, np.uint64)


@primitive("PermutationFromPRF", function_name="permutation_from_prf")
def permutation_from_prf(key: Bits, *, iv: int, n: int) -> Type:
    """The permutation of 0 to `n - 1`, as `u64`, that a `bit[128]` key and a number determine."""
    _require_key(key, iv)
    return _shuffled_type(n)


@composite(permutation_from_prf)
def _permutation_from_prf(key: Node, *, iv: int, n: int) -> Node:
    return permutation_from_bytes(_stream(key, iv, most_draws(n) * draw_bytes(n - 1)), n=n)


pads_by(at_capacity, prf_streams, permutation_from_prf)


@permutation_from_bytes.rule("padding")
def _padded_permutation(p: Padder, stream: Padded, *, n: int) -> Node:
    needed = most_draws(n) * draw_bytes(n - 1)
    p.sizes.require(stream.shape[0] - needed, "the stream is too short")
    return p.apply(at_least(stream.node, 0, needed))


def _unpacked(p: Padder, stream: Node, of: Type, start: Any = 0) -> tuple[Node, Any]:
    """Gives the padded value that a stream holds from this byte on, and where that ends."""
    if isinstance(of, TupleType):
        members = []
        for element in of.elements:
            member, start = _unpacked(p, stream, element, start)
            members.append(member)
        return p.graph.as_node(tuple(members) if of.names is None else dict(zip(of.names, members, strict=True))), start
    if not isinstance(of, ArrayType):
        raise NoRule("it fills only arrays and tuples under padding")
    count, room = total([product(of.shape)]), math.prod(p.sizes.room(of.shape))
    room = max(room, p.sizes.capacity(count))
    own = helpers.pick(stream, p.graph.arange(-(-room * of.scalar.bits // 8)) + p.sizes.value(start), axis=0)
    flat = from_bytes(own, type=of.with_shape([size(own.shape[0]) * 8 // of.scalar.bits]))
    if of.scalar is bit:  # A last byte gives its highest bits.
        places = p.graph.arange(room)
        flat = helpers.pick(
            flat, (places < p.sizes.value(count // 8 * 8)).where(places, places + p.sizes.value(-count % 8)), axis=0
        )
    whole = of.with_shape([count])
    value = regrouped(Padded(flat, whole, p.sizes).as_type(whole), of.shape)
    return fitted(value, p.sizes.room_type(of)), start + (count * of.scalar.bits + 7) // 8


@from_bytes.rule("padding")
def _padded_from_bytes(p: Padder, stream: Padded, *, type: Type) -> Node:
    value, end = _unpacked(p, stream.node, type)
    p.sizes.require(stream.shape[0] - end, "the stream is too short")
    return value


@random.rule("padding")
@prf.rule("padding")
def _padded_stream(p: Padder, *key: Padded, type: Type, **attrs: Any) -> Node:
    """A longer stream starts as a shorter one does."""
    return _unpacked(p, p.apply(*key, type=u8[packed_size(p.sizes.room_type(type))]), type)[0]
