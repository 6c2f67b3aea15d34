"""The norms, GELU and attention that exporters spell out in small ops, each as one op.

The fused op rounds differently from its parts, so these need `fast_math`. The ONNX importer also runs them by itself,
as ONNX Runtime does, and the PyTorch importer that of GELU, but only on `f32` and `f64`, where just the last digits
differ.
"""

import math
from collections.abc import Iterator

import ml_dtypes

from ir.core.node import Node
from ir.rewrite.index import Index
from ir.rewrite.pattern import NoMatch, Pattern, pattern
from ir.rewrite.patterns.common import ROUNDS, SHARED, if_same_type
from ir.types.dimensions import normalize_axes

_NOT_TRAILING = NoMatch("the mean is not over the last axes, with keepdims")


def _objection(index: Index, node: Node, *inner: Node) -> NoMatch | None:
    if not node.scalar.is_float or (node.scalar.bits < 32 and not index.fast_math):
        return ROUNDS
    return SHARED if any(map(index.is_used_more_than_once, inner)) else None


def _number(index: Index, node: Node) -> float | None:
    return index.constant_scalar(node, broadcast=True) if node.op == "Constant" else None


def _is_near(index: Index, node: Node, wanted: float) -> bool:
    number = _number(index, node)
    return number is not None and math.isclose(number, wanted, rel_tol=float(ml_dtypes.finfo(node.scalar.dtype).eps))


def _either_way(node: Node, op: str) -> Iterator[tuple[Node, ...]]:
    if node.op == op:
        yield from (node.operands, node.operands[::-1])


def _apart_from(index: Index, node: Node, op: str, number: float) -> Node | None:
    """`x`, if the node is the op of `x` and this number. Dividing counts as multiplying."""
    if op == "Multiply" and node.op == "Divide" and _is_near(index, node.operands[1], 1 / number):
        return node.operands[0]
    return next((x for x, other in _either_way(node, op) if _is_near(index, other, number)), None)


def _is_power(index: Index, node: Node, x: Node, exponent: int) -> bool:
    if exponent == 1 or node.op == "Square":
        return node is x if exponent == 1 else exponent == 2 and node.operands[0] is x
    if node.op == "Power":
        return node.operands[0] is x and _number(index, node.operands[1]) == exponent
    return any(first is x and _is_power(index, rest, x, exponent - 1) for first, rest in _either_way(node, "Multiply"))


def _first_trailing_axis(mean: Node) -> int | None:
    rank = len(mean.operands[0].shape)
    axes = sorted(normalize_axes(mean.attrs["axes"], rank))
    return -len(axes) if axes and mean.attrs["keepdims"] and axes == list(range(rank - len(axes), rank)) else None


def _as_rms_norm(index: Index, node: Node, x: Node, radicand: Node) -> Node | NoMatch | None:
    for mean, offset in _either_way(radicand, "Add"):
        epsilon = _number(index, offset)
        if mean.op == "Mean" and epsilon is not None and _is_power(index, mean.operands[0], x, 2):
            if (axis := _first_trailing_axis(mean)) is None or not 0 <= epsilon < math.inf:
                return _NOT_TRAILING
            objection = _objection(index, node, mean, radicand)
            return objection or if_same_type(x.rms_norm(axis=axis, epsilon=epsilon), node)
    return None


@pattern("Divide(x, Sqrt(radicand))", depth=5, fast_math=True)
def rms_norm_by_division(index: Index, node: Node, x: Node, radicand: Node) -> Node | NoMatch | None:
    """`x / sqrt(mean(x ** 2) + epsilon)`."""
    return _as_rms_norm(index, node, x, radicand)


@pattern("Multiply(x, factor := (Rsqrt | Divide)(*_))", depth=6, fast_math=True)
def rms_norm_by_factor(index: Index, node: Node, x: Node, factor: Node) -> Node | NoMatch | None:
    """`x * rsqrt(mean(x ** 2) + epsilon)`, also with `1 / sqrt`."""
    if factor.op == "Rsqrt":
        return _as_rms_norm(index, node, x, factor.operands[0])
    one, root = factor.operands
    return _as_rms_norm(index, node, x, root.operands[0]) if root.op == "Sqrt" and _number(index, one) == 1 else None


@pattern("RmsNorm(Subtract(x, mean := Mean(x)), *weight, axis=axis, epsilon=epsilon)", fast_math=True)
def layer_norm(index: Index, x: Node, mean: Node, weight: list[Node], axis: int, epsilon: float) -> Node | NoMatch:
    """The RMS norm of `x - mean(x)`."""
    first = _first_trailing_axis(mean)
    if first is None or (first - axis) % len(x.shape):
        return _NOT_TRAILING
    return _objection(index, x) or x.layer_norm(*weight, axis=axis, epsilon=epsilon)


def _with_operand(index: Index, node: Node, norm: Node, extra: Node) -> Node | NoMatch:
    normalized = len(norm.shape) - norm.attrs["axis"] % len(norm.shape)
    if len(extra.shape) > normalized or node.type != norm.type or not node.type.is_concrete:
        return NoMatch("the operand is not one for the normalised axes")
    return _objection(index, node, norm) or norm.definition(*norm.operands, extra, **norm.attrs)


@pattern("Multiply(norm := (LayerNorm | RmsNorm)(_), weight)", fast_math=True)
def norm_weight(index: Index, node: Node, norm: Node, weight: Node) -> Node | NoMatch:
    """A norm, and the weight that follows it."""
    return _with_operand(index, node, norm, weight)


@pattern("Add(norm := LayerNorm(_, _), bias)", fast_math=True)
def norm_bias(index: Index, node: Node, norm: Node, bias: Node) -> Node | NoMatch:
    """A layer norm with a weight, and the bias that follows it."""
    return _with_operand(index, node, norm, bias)


def _gelu_kind(index: Index, gate: Node, x: Node) -> str | None:
    """Says which GELU it is, if the gate is `1 + erf(x / sqrt(2))` or the approximation of that."""
    curve = _apart_from(index, gate, "Add", 1)
    if curve is None or curve.op not in ("Erf", "Tanh"):
        return None
    if curve.op == "Erf":
        return "none" if _apart_from(index, curve.operands[0], "Multiply", math.sqrt(0.5)) is x else None
    polynomial = _apart_from(index, curve.operands[0], "Multiply", math.sqrt(2 / math.pi))
    for linear, term in () if polynomial is None else _either_way(polynomial, "Add"):
        cube = _apart_from(index, term, "Multiply", 0.044715)
        if linear is x and cube is not None and _is_power(index, cube, x, 3):
            return "tanh"
    return None


@pattern("Multiply(inner := Multiply(a, b), c)", depth=8, fast_math=True)
def gelu(index: Index, node: Node, inner: Node, a: Node, b: Node, c: Node) -> Node | NoMatch | None:
    """`x * 0.5 * (1 + erf(x / sqrt(2)))` or its approximation by `tanh`, with the factors in any order."""
    for half, x, gate in ((a, b, c), (a, c, b), (c, a, b)):
        if (
            gate.op == "Add"
            and x.scalar.is_float
            and _number(index, half) == 0.5
            and (kind := _gelu_kind(index, gate, x))
        ):
            return _objection(index, node, inner, gate) or if_same_type(x.gelu(approximate=kind), node)
    return None


def _scaled_product(index: Index, node: Node) -> tuple[Node, float] | None:
    """The product of queries and keys, and the factor on it."""
    options = [(node, 1.0), *((x, _number(index, factor)) for x, factor in _either_way(node, "Multiply"))]
    if node.op == "Divide" and (divisor := _number(index, node.operands[1])):
        options.append((node.operands[0], 1 / divisor))
    # The fused op scales the queries first, where a factor above 1 could overflow.
    return next(((x, by) for x, by in options if x.op == "Matmul" and by is not None and 0 < by <= 1), None)


def _as_attention(index: Index, node: Node, weights: Node, value: Node, zero_masked: bool) -> Node | NoMatch | None:
    (scores,) = weights.operands
    for scaled, *bias in [(scores,), *_either_way(scores, "Add")]:
        if (found := _scaled_product(index, scaled)) is None:
            continue
        product, scale = found
        query, keys = product.operands
        rank = len(keys.shape)
        if min(rank, len(query.shape), len(value.shape)) < 2 or product.type != scores.type:
            return NoMatch("an operand is a vector, or the bias adds axes")
        if (weights.attrs["axis"] + 1) % len(scores.shape):
            return NoMatch("the softmax is not over the keys")
        if objection := _objection(index, node, scores, scaled, product):
            return objection
        key = keys.permute_axes([*range(rank - 2), rank - 1, rank - 2])
        return if_same_type(query.attention(key, value, *bias, scale=scale, zero_masked=zero_masked), node)
    return None


@pattern("Matmul(weights := Softmax(_), value)", depth=5, fast_math=True)
def attention(index: Index, node: Node, weights: Node, value: Node) -> Node | NoMatch | None:
    """`softmax(query @ keys * scale + bias) @ value`, where the scale and the bias are optional."""
    return _objection(index, node, weights) or _as_attention(index, node, weights, value, False)


@pattern("Matmul(guarded := Where(test := IsNan(weights), 0, weights), value)", depth=6, fast_math=True)
def guarded_attention(
    index: Index, node: Node, guarded: Node, test: Node, weights: Node, value: Node
) -> Node | NoMatch | None:
    """The same with NaN weights set to 0, as PyTorch exports it."""
    if weights.op != "Softmax" or guarded.type != weights.type:
        return None
    if len(index.consumers(weights)) > 2 or index.is_output(weights):
        return SHARED
    return _objection(index, node, guarded, test) or _as_attention(index, node, weights, value, True)


def _swaps_last(node: Node) -> bool:
    rank = len(node.shape)
    return node.op == "PermuteAxes" and [axis % rank for axis in node.attrs["axes"]] == [
        *range(rank - 2),
        rank - 1,
        rank - 2,
    ]


def _unswapped(node: Node) -> Node | None:
    """The array whose last two axes the node swaps, perhaps with other leading axes."""
    if node.op == "Reshape" and _swaps_last(inner := node.operands[0]) and inner.shape[-2:] == node.shape[-2:]:
        return None if None in node.shape else inner.operands[0].reshape([*node.shape[:-2], *node.shape[:-3:-1]])
    return node.operands[0] if _swaps_last(node) else None


@pattern("Attention(query, key := PermuteAxes(scaled := Multiply(_, _)), *rest, scale=scale)", depth=5, fast_math=True)
def scaled_keys(
    index: Index, node: Node, query: Node, key: Node, scaled: Node, rest: list[Node], scale: float | None
) -> Node | NoMatch | None:
    """PyTorch exports half of the scale as a product with the transposed keys, which a long cache makes costly."""
    for keys, factor in _either_way(scaled, "Multiply"):
        by = _number(index, factor)
        if scale is not None and by is not None and 0 < by <= 1 and _swaps_last(key) and keys.type == scaled.type:
            if objection := _objection(index, node, key, scaled):
                return objection
            if (plain := _unswapped(keys)) is not None:
                return query.attention(plain, *rest, **{**node.attrs, "scale": scale * by})
    return None


def _before_repeating(heads: Node) -> Node | None:
    """The `[batch, groups, 1, length, depth]` whose groups the node repeats into its heads."""
    while heads.op == "Reshape" and len(heads.shape) > 2 and heads.operands[0].shape[-2:] == heads.shape[-2:]:
        heads = heads.operands[0]
    if heads.op != "BroadcastTo" or len(heads.shape) != 5 or not isinstance(heads.shape[2], int):
        return None
    source = heads.operands[0]
    return source if source.shape == (*heads.shape[:2], 1, *heads.shape[3:]) else None


@pattern("Attention(query, key := Reshape(_), value := Reshape(_), *bias)", depth=5, fast_math=True)
def grouped_attention(
    index: Index, node: Node, query: Node, key: Node, value: Node, bias: list[Node]
) -> Node | NoMatch | None:
    """Attention whose heads share keys and values in groups, without the copies."""
    keys, values = _before_repeating(key), _before_repeating(value)
    if keys is None or values is None or keys.shape[:2] != values.shape[:2] or len(query.shape) != 4:
        return None
    (batch, heads, *rows), groups = query.shape, keys.shape[1]
    is_alike = (
        key.shape[:-2] == value.shape[:-2] == (batch, heads) and keys.shape[0] == batch and None not in node.shape
    )
    if not is_alike or not isinstance(heads, int) or not isinstance(groups, int) or not groups or None in rows:
        return NoMatch("the heads of the queries are not those of the keys")
    if any(len(each.shape) > 2 and each.shape[-3] != 1 for each in bias):
        return NoMatch("the bias differs between heads")
    masks = [each[..., None, :, :] if len(each.shape) > 2 else each for each in bias]
    grouped = query.reshape([batch, groups, heads // groups, *rows])
    return _objection(index, node) or grouped.attention(keys, values, *masks, **node.attrs).reshape(node.type)


FUSIONS = [member for member in list(globals().values()) if isinstance(member, Pattern)]
