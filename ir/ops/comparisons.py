"""Elementwise comparisons, which give bits, and choosing by bits."""

import numpy as np

from ir.core.registry.signature import Bits, primitive
from ir.core.registry.traits import Trait
from ir.ops.arithmetic import binary, unary
from ir.ops.common import ANY, FLOATS, broadcast_type, select
from ir.types import ArrayType, Type
from ir.types.dimensions import broadcast

# The names "Equal" and "NotEqual" belong to CipherCore's comparisons of bit strings.
equal = binary(
    "IsEqual",
    "`a == b`. NaN equals nothing.",
    ANY,
    np.equal,
    gives_bits=True,
    commutative=True,
    function_name="equal",
    traits=Trait.COMPLEX,
)
not_equal = binary(
    "IsNotEqual",
    "`a != b`.",
    ANY,
    np.not_equal,
    gives_bits=True,
    commutative=True,
    function_name="not_equal",
    traits=Trait.COMPLEX,
)
less = binary("Less", "`a < b`.", ANY, np.less, gives_bits=True)
less_equal = binary("LessEqual", "`a <= b`.", ANY, np.less_equal, gives_bits=True)
greater = binary("Greater", "`a > b`.", ANY, np.greater, gives_bits=True)
greater_equal = binary("GreaterEqual", "`a >= b`.", ANY, np.greater_equal, gives_bits=True)

is_nan = unary("IsNan", "Whether a float is NaN.", FLOATS, np.isnan, gives_bits=True, traits=Trait.COMPLEX)
is_finite = unary("IsFinite", "Whether a float is neither infinite nor NaN.", FLOATS, np.isfinite, gives_bits=True)


@primitive("Where", elementwise=True, traits=Trait.LINEAR | Trait.HALF_SAFE | Trait.COMPLEX | Trait.NARROW)
def where(condition: Bits, a: ArrayType, b: ArrayType) -> Type:
    """`a` where the condition is 1, else `b`. All three broadcast, and both choices are computed."""
    choices = broadcast_type(a, b)
    return choices.with_shape(broadcast(condition.shape, choices.shape))


where.rule("any")(lambda walk, condition, a, b: select(walk.xp, condition, a, b))
