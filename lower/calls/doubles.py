"""A TPU only emulates `f64`, with the range of `f32` and fewer digits."""

import warnings
from collections.abc import Iterator

from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.ops.complexes import fft
from ir.ops.numerics import fourier
from ir.types import c128, f64

_ADVICE = "compile with x32=True, or run it on a CPU or a GPU"


def require_fit_for_tpu(graph: Graph) -> None:
    """Refuses what XLA has no emulation for, and warns of the first other node in double precision."""
    nodes = [node for node in _nodes(graph) if _has_doubles(node)]
    if (refused := next(filter(_transforms, nodes), None)) is not None:
        raise UnsupportedError.at(refused, f"a TPU has no Fourier transform in double precision; {_ADVICE}")
    if nodes:
        problem = "which a TPU only emulates, with less range and precision"
        warnings.warn(f"{nodes[0].describe()} has double precision, {problem}; {_ADVICE}", RuntimeWarning, stacklevel=1)


def _nodes(graph: Graph) -> Iterator[Node]:
    return (node for each in graph.reachable_graphs() for node in each.get_nodes())


def _parts(node: Node) -> Iterator[Node]:
    """The node, and what it is lowered through. A body may compute in a wider type than the node's."""
    yield node
    for inner in _nodes(node.body) if node.definition.runs_as_body("jax") else ():
        yield from _parts(inner)


def _has_doubles(node: Node) -> bool:
    return any(leaf.scalar in (f64, c128) for part in _parts(node) for leaf in part.type.leaves())


def _transforms(node: Node) -> bool:
    return any(part.definition in (fft, fourier) and _has_doubles(part) for part in _parts(node))
