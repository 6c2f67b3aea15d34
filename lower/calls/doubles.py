"""A TPU only emulates `f64`, with the range of `f32` and fewer digits."""

import warnings
from collections.abc import Iterator

from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.types import c128, f64

_ADVICE = "compile with x32=True, or run it on a CPU or a GPU"


def require_fit_for_tpu(graph: Graph) -> None:
    """Refuses what XLA has no emulation for, and warns of the first other node in double precision."""
    nodes = list(_doubles(graph))
    if (refused := next(filter(_transforms, nodes), None)) is not None:
        raise UnsupportedError.at(refused, f"a TPU has no Fourier transform in double precision; {_ADVICE}")
    if nodes:
        problem = "which a TPU only emulates, with less range and precision"
        warnings.warn(f"{nodes[0].describe()} has double precision, {problem}; {_ADVICE}", RuntimeWarning, stacklevel=1)


def _doubles(graph: Graph) -> Iterator[Node]:
    nodes = (node for each in graph.reachable_graphs() for node in each.get_nodes())
    return (node for node in nodes if any(leaf.scalar in (f64, c128) for leaf in node.type.leaves()))


def _transforms(node: Node) -> bool:
    return node.op in ("Fourier", "Fft") or (
        node.definition.runs_as_body("jax") and any(map(_transforms, _doubles(node.body)))
    )
