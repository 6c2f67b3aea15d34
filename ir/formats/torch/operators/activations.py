"""Activations. They stay whole, for their speed and for their gradients at kinks."""

import math
from collections.abc import Callable
from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.operators.arithmetic import pointwise
from ir.formats.torch.operators.common import vector
from ir.formats.torch.table import Site, translates


def _elu(x: Node, alpha: float, scale: float, input_scale: float) -> Node:
    if input_scale == 1:
        return x.elu(alpha) if scale == 1 else x.selu(alpha, scale)
    return (x > 0).where(x, alpha * (input_scale * (x > 0).where(0, x)).expm1()) * scale


def _hard_tanh(x: Node, low: float, high: float) -> Node:
    return x.hard_tanh(low, high) if x.dtype.is_float else xp.clip(x, int(low), int(high))


_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "relu": ops.relu,
    "silu": ops.silu,
    "mish": ops.mish,
    "gelu": ops.gelu,
    "celu": ops.celu,
    "elu": _elu,
    "leaky_relu": ops.leaky_relu,
    "softplus": ops.softplus,
    "hardsigmoid": ops.hard_sigmoid,
    "hardswish": ops.hard_swish,
    "hardtanh": _hard_tanh,
    "sigmoid": lambda x: 1 / (1 + (-x).exp()) if x.dtype.is_complex else x.sigmoid(),
    "log_sigmoid": ops.log_sigmoid,
}
for _name, _function in _FUNCTIONS.items():
    pointwise(_name, _function, operands=1, is_exact=True)

pointwise("_prelu_kernel", ops.prelu)


@translates("_softmax")
def _softmax(site: Site, x: Node, dim: int, half_to_float: bool) -> Node:
    return site.shaped(vector(site.cast(x)).softmax(dim))


@translates("_safe_softmax")
def _safe_softmax(site: Site, x: Node, dim: int, dtype: Any) -> Node:
    x = vector(site.cast(x))
    is_blind = x.equal(-math.inf).all([dim], True)
    return site.shaped(is_blind.where(0, is_blind.where(0, x).softmax(dim)))


@translates("_log_softmax")
def _log_softmax(site: Site, x: Node, dim: int, half_to_float: bool) -> Node:
    return site.shaped(vector(site.cast(x)).log_softmax(dim))
