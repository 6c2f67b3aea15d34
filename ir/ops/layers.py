"""Dense layers and dropout."""

from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import Ints, composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.ops.activations import SELU_ALPHA, SELU_SCALE
from ir.ops.common import FLOATS, NUMBERS, common_scalar, require_kind, require_rank
from ir.ops.convolutions import check_bias
from ir.ops.draws import random_bernoulli
from ir.ops.products import contracted
from ir.ops.reductions import in_f32
from ir.padding.padder import Padder
from ir.padding.rules import pads_by, through_body
from ir.padding.values import Padded
from ir.types import ArrayType, Type, f32
from ir.types.dimensions import merge, normalize_axes


@primitive("Linear", traits=Trait.PRODUCT | Trait.OWN_KERNEL)
def linear(a: ArrayType, weight: ArrayType, bias: ArrayType | None = None) -> Type:
    """`a @ weight.T + bias` on the last axis, with a weight `[out, in]`."""
    require_kind(a, NUMBERS)
    require_rank(a, 1)
    common_scalar(a, weight)
    if weight.rank != 2:
        raise GraphError(f"expected a weight [out, in], got {weight}")
    merge([a.shape[-1], weight.shape[1]], "the last axes of the input and of the weight")
    check_bias(a, bias, weight.shape[0])
    return a.with_shape((*a.shape[:-1], weight.shape[0]))


@composite(linear)
def _linear(a: Node, weight: Node, bias: Node | None = None) -> Node:
    return a @ weight.T if bias is None else a @ weight.T + bias


def _dropout_effects(node: Node) -> Effect:
    return Effect.RANDOM if node.attrs["training"] and 0 < node.attrs["rate"] < 1 else Effect.PURE


@primitive("Dropout", effects=_dropout_effects, traits=Trait.HALF_SAFE)
def dropout(
    a: ArrayType, *, rate: float = 0.5, training: bool = False, shared_axes: Ints = (), self_normalizing: bool = False
) -> Type:
    """In training, zeroes each element with probability `rate`, and scales the rest to keep the mean. Otherwise `a`.

    Elements along `shared_axes` share one draw. `self_normalizing` is alpha dropout: it drops to SELU's lowest
    value instead, and then restores a mean of 0 and a variance of 1.
    """
    require_kind(a, FLOATS)
    normalize_axes(shared_axes, a.rank)
    if not 0 <= rate <= 1:
        raise GraphError(f"the rate must be from 0 to 1, got {rate}")
    return a


@composite(dropout)
@in_f32
def _dropout(a: Node, *, rate: float, training: bool, shared_axes: Ints, self_normalizing: bool) -> Node:
    if not training or rate == 0:
        return a
    if rate == 1:
        return a.graph.zeros(a.type)
    shared = normalize_axes(shared_axes, len(a.shape))
    shape = [1 if axis in shared else dim for axis, dim in enumerate(a.shape)]
    is_kept = random_bernoulli(a.graph.constant(f32, 1 - rate), shape=shape)
    if not self_normalizing:
        return is_kept.where(a / (1 - rate), 0)
    depth = SELU_ALPHA * SELU_SCALE
    return (is_kept.where(a, -depth) + depth * rate) * ((1 - rate) * (1 + rate * depth**2)) ** -0.5


@linear.rule("padding")
def _padded_linear(p: Padder, a: Padded, weight: Padded, *bias: Padded) -> Node:
    return p.apply(*contracted(a, -1, weight, -1), *bias)


pads_by(through_body, dropout)
