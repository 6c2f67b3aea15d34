"""The JAX lowering of each op, in modules that mirror `ir.ops`.

Ops that only move elements have one rule for all backends, beside their definition, and composites need none.
A composite has one here only where that is quicker than its body.
"""

from lower.lowering.rules import (  # noqa: F401  Importing a family registers its rules.
    activations,
    arithmetic,
    arrays,
    attending,
    comparisons,
    control,
    conversions,
    convolutions,
    fences,
    forests,
    functions,
    groups,
    indexing,
    joins,
    layers,
    matrices,
    messages,
    norms,
    numerics,
    oblivious,
    padding,
    permutations,
    placement,
    products,
    pseudorandom,
    quantized,
    reductions,
    sorting,
    special,
    transforms,
    windows,
)
