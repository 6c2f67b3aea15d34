"""Norms, activations and products that ONNX Runtime's optimisers have fused."""

from collections.abc import Sequence
from typing import Any, Literal

from ir.core.node import Node
from ir.errors import GraphError, UnsupportedError
from ir.formats.onnx.operators import products, windows
from ir.formats.onnx.operators.common import cast, move_axis, open_dims, rank
from ir.formats.onnx.operators.windows import AutoPad
from ir.formats.onnx.table import Site, translates
from ir.types import f32, i32


def plus(x: Node, *others: Node | None) -> Node:
    for other in others:
        x = x if other is None else x + other
    return x


def _statistics(site: Site, x: Node, epsilon: float, is_centred: bool) -> list[Any]:
    if not (site.wants(1) or site.wants(2)):
        return [None, None]
    mean = cast(x, f32).mean([-1], True) * is_centred
    return [mean, ((cast(x, f32) - mean).square().mean([-1], True) + epsilon).rsqrt()]


@translates("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    site: Site,
    x: Node,
    skip: Node,
    gamma: Node,
    beta: Node | None = None,
    bias: Node | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Any]:
    total = plus(x, bias, skip)
    return [total.layer_norm(gamma, beta, epsilon=epsilon), *_statistics(site, total, epsilon, True), total]


@translates("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    site: Site, x: Node, skip: Node, gamma: Node, bias: Node | None = None, *, epsilon: float = 1e-12
) -> list[Any]:
    total = plus(x, bias, skip)
    return [total.rms_norm(gamma, epsilon=epsilon), *_statistics(site, total, epsilon, False), total]


@translates("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    ids: Node,
    segment_ids: Node | None = None,
    words: Node | None = None,
    positions: Node | None = None,
    segments: Node | None = None,
    gamma: Node | None = None,
    beta: Node | None = None,
    mask: Node | None = None,
    position_ids: Node | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Node]:
    if words is None or positions is None or (segments is None) != (segment_ids is None):
        raise GraphError("it needs the tables of words and positions, and that of segments only with segment ids")
    places = ids.graph.arange(ids.shape[1]) if position_ids is None else position_ids
    total = plus(
        words.gather(ids), positions.gather(places), None if segments is None else segments.gather(segment_ids)
    )
    lengths = ids.graph.zeros(i32[ids.shape[:1]]) if mask is None else mask.equal(1).cast(i32).sum([1])
    return [total.layer_norm(gamma, beta, epsilon=epsilon), lengths, total]


@translates("com.microsoft.GroupNorm")
def group_norm(
    x: Node,
    gamma: Node,
    beta: Node,
    *,
    groups: int,
    activation: Literal[0, 1],
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Node:
    first = cast(move_axis(x, -1, 1) if channels_last else x, gamma.scalar)
    y = first.group_norm(gamma, beta, groups=groups, epsilon=epsilon)
    y = cast(y.silu() if activation else y, x.scalar)
    return move_axis(y, 1, -1) if channels_last else y


@translates("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(x: Node, bias: Node | None = None) -> Node:
    return plus(x, bias).gelu()


@translates("com.microsoft.FastGelu")
def fast_gelu(x: Node, bias: Node | None = None) -> Node:
    return plus(x, bias).gelu("tanh")


@translates("com.microsoft.QuickGelu")
def quick_gelu(x: Node, *, alpha: float = 1.702) -> Node:
    return x.silu() if alpha == 1 else x * (x * alpha).sigmoid()


@translates("com.microsoft.BiasSplitGelu")
def bias_split_gelu(x: Node, bias: Node) -> Node:
    total, half = x + bias, open_dims(x)[-1] // 2
    return total[..., :half] * total[..., half:].gelu()


@translates("com.microsoft.BiasAdd")
def bias_add(x: Node, bias: Node, skip: Node) -> Node:
    return x + bias + skip


@translates("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Node,
    b: Node,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Node:
    def arranged(x: Node, swaps: int, swaps_batch: int) -> Node:
        x = move_axis(x, 0, -2) if swaps_batch else x
        return x.mT if swaps and rank(x) > 1 else x

    product = arranged(a, transA, transBatchA) @ arranged(b, transB, transBatchB)
    return product if alpha == 1 else product * alpha


def _activated(x: Node, name: str, numbers: Sequence[float]) -> Node:
    match name, numbers:
        case "", _:
            return x
        case "Relu" | "Tanh" | "Sigmoid" | "Softplus" | "Softsign", _:
            return x.graph.apply(name, [x])
        case "HardSwish", _:
            return x.hard_swish()
        case "LeakyRelu" | "Elu", [alpha, *_]:
            return x.leaky_relu(alpha) if name == "LeakyRelu" else x.elu(alpha)
        case "ThresholdedRelu", [alpha, *_]:
            return (x > alpha).where(x, 0)
        case "HardSigmoid", [alpha, beta, *_]:
            return x.hard_sigmoid(alpha, beta)
        case "Selu", [alpha, _, gamma]:
            return x.selu(alpha, gamma)
        case "Clip", [low, high]:
            return x.hard_tanh(low, high)
    raise UnsupportedError(f"the activation {name!r} with the parameters {list(numbers)} is not supported")


@translates("com.microsoft.FusedGemm")
def fused_gemm(
    a: Node,
    b: Node,
    c: Node | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float = 0.0,
    activation_gamma: float = 0.0,
) -> Node:
    numbers = [] if activation_alpha is None else [activation_alpha, activation_beta, activation_gamma]
    return _activated(products.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB), activation, numbers)


@translates("com.microsoft.FusedConv")
def fused_conv(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    summand: Node | None = None,
    *,
    activation: str = "",
    activation_params: list[float] | None = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
) -> Node:
    window: dict[str, Any] = {"kernel_shape": kernel_shape, "pads": pads, "strides": strides, "dilations": dilations}
    y = windows.conv(x, weight, bias, auto_pad=auto_pad, group=group, **window)
    return _activated(plus(y, summand), activation, activation_params or [])
