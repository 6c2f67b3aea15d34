"""A dense layer with a weight for each group of rows, as a JAX primitive whose derivatives are the same primitive.

Any two of the rows `[count, in]`, the weights `[groups, out, in]` and the results `[count, out]` give the third. Each
form cuts the groups into tiles of fixed heights. `lax.ragged_dot` would multiply each row by every weight on a CPU.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from lower.kernels import dense
from lower.kernels.roles import define_derivatives

_ROLES = _ROWS, _WEIGHTS, _RESULTS = range(3)
_SHARES_OF_MEAN = 0.4, 0.9, 1.4
"""The heights of a CPU's tiles, over that of the mean group."""
Shapes = Sequence[tuple[int, ...]]
"""The shape of each role."""


def product(rows: Array, weights: Array, ends: Array, precision: lax.Precision) -> Array:
    """As the op `GroupedLinear`, for ends in `int32`."""
    shapes = rows.shape, weights.shape, (rows.shape[0], weights.shape[1])
    sizes = *rows.shape, *weights.shape
    if 0 in sizes:
        return jnp.zeros(shapes[_RESULTS], rows.dtype)
    ends = lax.cummax(jnp.clip(ends, 0, rows.shape[0]))  # The loop must end even where the check fails, or is off.
    is_plain = all(isinstance(size, int) for size in sizes) and jax.sharding.get_abstract_mesh().empty
    multiply = _primitive.bind if is_plain else _all_tiles
    result: Array = multiply(rows, weights, ends, role=_RESULTS, shapes=shapes, precision=precision)
    return result


def _all_tiles(first: Array, second: Array, ends: Array, *, role: int, shapes: Shapes, precision: Any) -> Array:
    """One batched product. Tiles that are higher than the mean group are fewer than twice the groups."""
    count, groups = shapes[_ROWS][0], shapes[_WEIGHTS][0]
    height, tiles = count // groups + 1, jax.core.min_dim(count, 2 * groups - 1)
    starts = jnp.pad(ends[:-1], (1, 0))
    tiles_of_group = (ends - starts + (height - 1)) // height
    tile_ends = lax.cumsum(tiles_of_group)
    shifts = (tile_ends - tiles_of_group) * height - starts  # From a row to its slot in the tiles.

    def group_of(places: Array, bounds: Array) -> Array:
        return (places[:, None] >= bounds[None, :-1]).sum(1, np.int32)

    tile, row = lax.iota(np.int32, tiles), lax.iota(np.int32, count)
    group = group_of(tile, tile_ends)
    sources = (tile * height - shifts[group])[:, None] + lax.iota(np.int32, height)[None]
    slots = row + shifts[group_of(row, ends)]

    def results(rows: Array, weights: Array) -> Array:
        tiled = jnp.where((sources < ends[group][:, None])[..., None], jnp.take(rows, sources, 0, mode="clip"), 0)
        products = jnp.matmul(tiled, jnp.take(weights, group, 0, mode="clip").mT, precision=precision)
        return jnp.where((row < ends[-1])[:, None], jnp.take(lax.collapse(products, 0, 2), slots, 0, mode="clip"), 0)

    if role == _RESULTS:
        return results(first, second)
    linear = functools.partial(results, weights=first) if role == _ROWS else functools.partial(results, first)
    wanted: Array = jax.linear_transpose(linear, jax.ShapeDtypeStruct(shapes[role], first.dtype))(second)[0]
    return wanted


def _tile_by_tile(first: Array, second: Array, ends: Array, *, role: int, shapes: Shapes, precision: Any) -> Array:
    """A loop, which skips empty groups and copies one weight at a time. A step takes the lowest tile that fits."""
    count, groups = shapes[_ROWS][0], shapes[_WEIGHTS][0]
    heights = sorted({min(count, 8 * math.ceil(share * count / groups / 8)) for share in _SHARES_OF_MEAN})
    sum_type = np.promote_types(first.dtype, np.float32)
    multiply = functools.partial(jnp.matmul, precision=precision, preferred_element_type=sum_type)

    def with_tile(height: int, done: Array, stop: Array, group: Array, whole: Array) -> Array:
        start = jnp.minimum(done, count - height)
        row = start + lax.iota(np.int32, height)[:, None]
        is_own = (row >= done) & (row < stop)

        def tile(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(array, start, height)

        if role == _WEIGHTS:
            part = multiply(jnp.where(is_own, tile(second), 0).T, jnp.where(is_own, tile(first), 0))
            return lax.dynamic_update_index_in_dim(whole, whole[group] + part, group, 0)
        if role == _ROWS:
            part = multiply(tile(second), first[group])
        else:
            part = dense.product(tile(first), second[group], precision)
        return lax.dynamic_update_slice_in_dim(whole, jnp.where(is_own, part, tile(whole)), start, 0)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, whole = state
        group = (done >= ends).sum(dtype=np.int32)
        stop = jnp.minimum(done + heights[-1], ends[group])
        choice = (stop - done > np.array(heights, np.int32)).sum(dtype=np.int32)
        branches = [functools.partial(with_tile, height) for height in heights]
        return stop, lax.switch(choice, branches, done, stop, group, whole)

    nothing = jnp.zeros((), np.int32), jnp.zeros(shapes[role], sum_type)
    return lax.while_loop(lambda state: state[0] < ends[-1], step, nothing)[1].astype(first.dtype)


_primitive = Primitive("grouped_product")
_primitive.def_impl(_all_tiles)
_primitive.def_abstract_eval(lambda first, *_, role, shapes, precision: jax.core.ShapedArray(shapes[role], first.dtype))
mlir.register_lowering(_primitive, mlir.lower_fun(_all_tiles, multiple_results=False))
mlir.register_lowering(_primitive, mlir.lower_fun(_tile_by_tile, multiple_results=False), platform="cpu")
define_derivatives(_primitive, _ROLES, _primitive.bind, indices=1)
batching.primitive_batchers[_primitive] = lambda operands, axes, **settings: (
    jax.vmap(functools.partial(_all_tiles, **settings), tuple(axes))(*operands),
    0,
)
