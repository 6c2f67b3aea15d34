"""Every built-in op as a function of nodes: `ir.ops.tanh(x)`, `ir.ops.sum(x, [0])`.

The modules of this package define the ops, one family in each. A function has the arguments of the `Graph`
method of its name where there is one, and otherwise the op's operands followed by its attributes.
"""

import functools
import inspect
from typing import Any

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.table import all_ops, find_function
from ir.core.tracing import graph_of
from ir.ops import (  # noqa: F401  Importing a family registers its ops.
    activations,
    arithmetic,
    arrays,
    attending,
    comparisons,
    complexes,
    containers,
    contractions,
    control,
    conversions,
    convolutions,
    coordinates,
    detection,
    draws,
    forests,
    functions,
    groups,
    indexing,
    joins,
    layers,
    library,
    matrices,
    messages,
    norms,
    numerics,
    oblivious,
    overflow,
    padding,
    permutations,
    placement,
    pooling,
    products,
    pseudorandom,
    quantization,
    recurrences,
    reductions,
    reshaping,
    resizing,
    sampling,
    searching,
    selections,
    sorting,
    sources,
    special,
    transforms,
    windows,
)

__all__ = sorted(op.function_name for op in all_ops())


def __getattr__(name: str) -> Any:
    if (op := find_function(name)) is None:
        raise AttributeError(f"ir.ops has no op named {name!r}; `lower ops` lists them")
    if (method := getattr(Graph, name, None)) is None:
        return op

    @functools.wraps(method, assigned=("__name__", "__qualname__"))
    def function(*args: Any, **keywords: Any) -> Node:
        node: Node = method(graph_of([*args, *keywords.values()], name), *args, **keywords)
        return node

    declared = inspect.signature(method)
    vars(function)["__signature__"] = declared.replace(parameters=list(declared.parameters.values())[1:])
    function.__doc__ = op.__doc__
    return function


def __dir__() -> list[str]:
    return __all__
