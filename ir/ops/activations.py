"""Activation functions of floats. NaN passes through each, and at a kink the gradient is PyTorch's.

A branch that is not taken still gets a gradient of 0, and 0 times infinity is NaN. So each body keeps the
argument of `exp` in range on both sides of a `where`.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any, Literal

from ir.core.node import Node
from ir.core.registry.op import Op
from ir.core.registry.signature import composite, primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError
from ir.ops.common import FLOATS, NUMBERS, broadcast_type, require_kind
from ir.ops.reductions import in_f32
from ir.types import ArrayType, Type

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805
_GELU_SATURATES = 25.0


def _activation(
    name: str, check: Callable[..., None] | None = None, *, traits: Trait = Trait.NONE
) -> Callable[[Callable[..., Node]], Op]:
    """A decorator that registers a composite, with the attributes and the docstring of its body."""

    def decorate(body: Callable[..., Node]) -> Op:
        def type_rule(a: ArrayType, **attrs: Any) -> Type:
            require_kind(a, FLOATS)
            if check is not None:
                check(**attrs)
            return a

        operand, *attributes = inspect.signature(body).parameters.values()
        type_rule.__signature__ = inspect.Signature([operand.replace(annotation=ArrayType), *attributes])  # type: ignore[attr-defined]
        op = primitive(name, doc=inspect.getdoc(body), elementwise=True, traits=traits)(type_rule)
        composite(op)(in_f32(body))
        return op

    return decorate


def _nonzero(name: str) -> Callable[..., None]:
    def check(**attrs: float) -> None:
        if attrs[name] == 0:
            raise GraphError(f"{name} may not be 0")

    return check


def _ordered(*, low: float, high: float) -> None:
    if not low <= high:
        raise GraphError(f"the lower limit {low} must not exceed the upper one, {high}")


def _clamped(a: Node, low: float, high: float) -> Node:
    return (a <= low).where(low, (a >= high).where(high, a))


def _log_one_plus_exp(a: Node) -> Node:
    is_positive = a > 0
    return is_positive.where(a, 0) + is_positive.where(-a, a).exp().log1p()


def _exponential_below_zero(a: Node, height: float, width: float) -> Node:
    is_positive = a > 0
    below = is_positive.where(0, a)
    return is_positive.where(a, (below if width == 1 else below / width).expm1() * height)


@_activation("Gelu", traits=Trait.HALF_SAFE | Trait.MERGES_SAFELY)
def gelu(a: Node, *, approximate: Literal["none", "tanh"] = "none") -> Node:
    """`a` times the normal distribution function at `a`, or the usual approximation of that by `tanh`."""
    if approximate == "none":
        return a * 0.5 * ((a * math.sqrt(0.5)).erf() + 1)
    inner = _clamped(a, -_GELU_SATURATES, _GELU_SATURATES)  # Or the cube could overflow.
    # `(1 + tanh(u)) / 2` is `sigmoid(2 u)`, which keeps its digits far below 0.
    return a * (inner * (inner * inner * 0.044715 + 1) * math.sqrt(8 / math.pi)).sigmoid()


@_activation("Softplus", _nonzero("beta"), traits=Trait.HALF_SAFE)
def softplus(a: Node, *, beta: float = 1.0, threshold: float | None = None) -> Node:
    """`log(1 + exp(beta * a)) / beta`, safe from overflow; just `a` where `beta * a` exceeds a threshold."""
    scaled = a if beta == 1 else a * beta
    smooth = _log_one_plus_exp(scaled) if beta == 1 else _log_one_plus_exp(scaled) / beta
    return smooth if threshold is None else (scaled > threshold).where(a, smooth)


@_activation("LogSigmoid")
def log_sigmoid(a: Node) -> Node:
    """`log(sigmoid(a))`, safe from overflow and underflow."""
    return -_log_one_plus_exp(-a)


@_activation("Silu", traits=Trait.HALF_SAFE)
def silu(a: Node) -> Node:
    """`a * sigmoid(a)`, also called swish."""
    return a * a.sigmoid()


@_activation("Mish", traits=Trait.HALF_SAFE)
def mish(a: Node) -> Node:
    """`a * tanh(softplus(a))`."""
    return a * _log_one_plus_exp(a).tanh()


@_activation("Elu", traits=Trait.HALF_SAFE)
def elu(a: Node, *, alpha: float = 1.0) -> Node:
    """`a` above 0, else `alpha * (exp(a) - 1)`."""
    return _exponential_below_zero(a, alpha, 1)


@_activation("Celu", _nonzero("alpha"), traits=Trait.HALF_SAFE)
def celu(a: Node, *, alpha: float = 1.0) -> Node:
    """`a` above 0, else `alpha * (exp(a / alpha) - 1)`."""
    return _exponential_below_zero(a, alpha, alpha)


@_activation("Selu", traits=Trait.HALF_SAFE)
def selu(a: Node, *, alpha: float = SELU_ALPHA, scale: float = SELU_SCALE) -> Node:
    """`scale * elu(a, alpha)`."""
    return _exponential_below_zero(a, alpha, 1) * scale


@_activation("LeakyRelu", traits=Trait.HALF_SAFE)
def leaky_relu(a: Node, *, slope: float = 0.01) -> Node:
    """`a` above 0, else `slope * a`."""
    return (a > 0).where(a, a * slope)


@_activation("HardTanh", _ordered, traits=Trait.HALF_SAFE)
def hard_tanh(a: Node, *, low: float = -1.0, high: float = 1.0) -> Node:
    """`a` clipped to the limits, with a gradient of 0 at them."""
    return _clamped(a, low, high)


@_activation("HardSigmoid", traits=Trait.HALF_SAFE)
def hard_sigmoid(a: Node, *, slope: float = 1 / 6, offset: float = 0.5) -> Node:
    """`slope * a + offset`, clipped to lie from 0 to 1."""
    # Comparing before the multiplication finds the corners whether or not the backend fuses it with the addition.
    if slope > 0:
        return (a <= -offset / slope).where(0, (a >= (1 - offset) / slope).where(1, a * slope + offset))
    return _clamped(a * slope + offset, 0, 1)


@_activation("HardSwish", traits=Trait.HALF_SAFE)
def hard_swish(a: Node) -> Node:
    """`a * hard_sigmoid(a)`."""
    return a * hard_sigmoid(a)


@_activation("Softsign", traits=Trait.HALF_SAFE)
def softsign(a: Node) -> Node:
    """`a / (1 + abs(a))`."""
    return a / (abs(a) + 1)


@_activation("TanhShrink")
def tanh_shrink(a: Node) -> Node:
    """`a - tanh(a)`."""
    return a - a.tanh()


@primitive("Prelu", elementwise=True, traits=Trait.HALF_SAFE)
def prelu(a: ArrayType, slope: ArrayType) -> Type:
    """`a` above 0, else `slope * a`. The two broadcast, and may be integers."""
    require_kind(a, NUMBERS)
    return broadcast_type(a, slope)


composite(prelu)(lambda a, slope: (a > 0).where(a, a * slope))
