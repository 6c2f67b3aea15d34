"""Reading shapes, and rearranging elements."""

import functools
import math
import operator
from typing import Literal

from ir.core.node import Node
from ir.formats.onnx.operators.common import cast, dims, open_dims, rank, require, reshaped
from ir.formats.onnx.sizes import as_size, elements, is_formula
from ir.formats.onnx.symbolic import objects
from ir.formats.onnx.table import Anything, KnownInts, Sizes, translates
from ir.formats.onnx.values import Tensor, Value, as_content, building
from ir.types import as_dim, i32, i64
from ir.types.dimensions import agree, broadcast, normalize_axes, normalize_axis
from ir.types.formulas import maximum, minimum

BlockOrder = Literal["DCR", "CRD"]


@translates("Identity")
def identity(x: Anything) -> Value:
    return x


@translates("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return Tensor(as_content(objects(x.shape[start:end], [-1]), i64))


@translates("Size")
def size_of(x: Tensor) -> Tensor:
    return Tensor(as_content(objects([math.prod(x.shape)], ()), i64))


@translates("Reshape")
def reshape(x: Node, shape: Sizes, *, allowzero: int = 0) -> Node:
    shape = list(shape)
    for axis, dim in enumerate(shape if not allowzero else ()):
        if isinstance(dim, Node):
            shape[axis] = dim.equal(0).where(x.shape[axis], dim) if axis < rank(x) else dim
        elif dim == 0:
            require(axis < rank(x), f"the 0 in {shape} copies an axis that {x.type} lacks")
            shape[axis] = x.shape[axis]
    if any(isinstance(dim, Node) for dim in shape) and -1 not in [dim for dim in shape if isinstance(dim, int)]:
        given = abs(functools.reduce(operator.mul, shape)).maximum(1)  # Any of them may be the -1.
        left = building().from_size(math.prod(open_dims(x)), given.scalar) // given
        shape = [dim.equal(-1).where(left, dim) if isinstance(dim, Node) else dim for dim in shape]
    shape = list(map(as_size, shape))
    return x if shape == [-1] and rank(x) == 1 else reshaped(x, shape)


@translates("Flatten")
def flatten(x: Node, *, axis: int) -> Node:
    require(abs(axis) <= rank(x), f"axis {axis} is out of range for {x.type}")
    return x.reshape([math.prod(open_dims(x)[:axis]), math.prod(open_dims(x)[axis:])])


@translates("Squeeze")
def squeeze(x: Node, axes: KnownInts | None = None) -> Node:
    dropped = normalize_axes(axes, rank(x)) if axes else [axis for axis, dim in enumerate(dims(x)) if dim == 1]
    require(all(agree(x.shape[axis], 1) for axis in dropped), f"the axes {axes} of {x.type} are not all of size 1")
    return x.reshape([dim for axis, dim in enumerate(x.shape) if axis not in dropped])


@translates("Unsqueeze")
def unsqueeze(x: Node, axes: KnownInts) -> Node:
    shape = list(x.shape)
    for axis in sorted(normalize_axes(axes, rank(x) + len(axes))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@translates("Transpose")
def transpose(x: Node, *, perm: list[int] | None = None) -> Node:
    return x.T if perm is None else x.permute_axes(perm)


@translates("Expand")
def expand(x: Node, shape: Sizes) -> Node:
    whole = broadcast(x.shape, tuple(as_dim(as_size(dim)) for dim in shape))
    return x if whole == x.shape else x.broadcast_to(whole)


@translates("Tile")
def tile(x: Node, repeats: Sizes) -> Node:
    require(len(repeats) == rank(x), f"expected one repeat for each axis of {x.type}, got {repeats}")
    pairs = list(zip(map(as_size, repeats), open_dims(x), strict=True))
    apart = x.reshape([size for _, dim in pairs for size in (1, dim)])
    return apart.broadcast_to([size for pair in pairs for size in pair]).reshape([a * b for a, b in pairs])


@translates("Concat")
def concat(*inputs: Node, axis: int) -> Node:
    normalize_axis(axis, rank(inputs[0]))
    return inputs[0] if len(inputs) == 1 else building().concatenate(inputs, axis)


@translates("Pad")
def pad(
    x: Node,
    pads: Sizes,
    value: Node | None = None,
    axes: KnownInts | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Node:
    padded = normalize_axes(axes, rank(x))
    require(len(pads) == 2 * len(padded), f"expected {2 * len(padded)} pads, got {pads}")
    pads = [as_size(each.maximum(0)) - as_size((-each).maximum(0)) if isinstance(each, Node) else each for each in pads]
    low, high = [0] * rank(x), [0] * rank(x)
    for position, axis in enumerate(padded):
        low[axis], high[axis] = pads[position], pads[len(padded) + position]
    if mode != "constant":
        return x.pad(low=low, high=high, mode=mode)
    fill = None if value is None or 0 in value.shape else cast(value.reshape([]), x.scalar)
    if minimum(*low, *high, 0) == 0:
        return x.pad(fill, low=low, high=high)
    # Cropping comes last, since it may reach into the padding of the other end.
    x = x.pad(fill, low=[maximum(each, 0) for each in low], high=[maximum(each, 0) for each in high])
    return x.pad(low=[minimum(each, 0) for each in low], high=[minimum(each, 0) for each in high])


@translates("DepthToSpace")
def depth_to_space(x: Node, *, blocksize: int, mode: BlockOrder = "DCR") -> Node:
    batch, channels, height, width = open_dims(x)
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = x.reshape([batch, blocksize, blocksize, depth, height, width]).permute_axes([0, 3, 4, 1, 5, 2])
    else:
        blocks = x.reshape([batch, depth, blocksize, blocksize, height, width]).permute_axes([0, 1, 4, 2, 5, 3])
    return blocks.reshape([batch, depth, height * blocksize, width * blocksize])


@translates("SpaceToDepth")
def space_to_depth(x: Node, *, blocksize: int, mode: BlockOrder = "DCR") -> Node:
    batch, channels, height, width = open_dims(x)
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape([batch, channels, rows, blocksize, columns, blocksize])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.permute_axes(order).reshape([batch, channels * blocksize**2, rows, columns])


@translates("Trilu")
def trilu(x: Node, k: Node | None = None, *, upper: int) -> Node:
    rows, columns = open_dims(x)[-2:]
    diagonals = building().arange(n=columns) - building().arange(n=rows)[:, None]
    offset = 0 if k is None else elements(k)[0]
    if k is not None and not is_formula(offset):
        offset = cast(k.reshape([]), i64).clip(-rows, columns).cast(i32)
    else:
        offset = min(max(offset, -i32.max), i32.max) if isinstance(offset, int) else offset
    return (diagonals >= offset if upper else diagonals <= offset).where(x, building().zeros(x.scalar))
