"""The default patterns, one family in each module. They keep values and gradients, unless `fast_math` is on."""

from ir.rewrite.pattern import Pattern
from ir.rewrite.patterns import (
    algebra,
    arrays,
    bits,
    casts,
    containers,
    fusions,
    loops,
    messages,
    networks,
    packing,
    products,
)

_FAMILIES = [algebra, arrays, bits, casts, containers, fusions, loops, messages, networks, packing, products]


def default_patterns() -> list[Pattern]:
    """The patterns that `ir.optimize` and `lower.compile` run. Those marked `fast_math` run only under it."""
    found = (member for family in _FAMILIES for member in vars(family).values() if isinstance(member, Pattern))
    return list(dict.fromkeys(found))
