"""The error for a run that does not fit in memory, which names the graph's largest values."""

import heapq

from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import RunError, brief
from ir.passes.extent import bytes_of
from ir.types import ArrayType


class OutOfMemory(RunError, MemoryError):
    """Users catch it as either of its bases."""


def largest_values(graph: Graph, count: int) -> list[tuple[int, Node]]:
    """Gives the largest nodes with their bytes. A tuple that is only put together does not count."""
    nodes = (node for each in graph.reachable_graphs() for node in each.get_nodes())
    known: dict[int, int] = {}
    held = (node for node in nodes if isinstance(node.type, ArrayType) or not node.op.endswith("Tuple"))
    return heapq.nlargest(count, ((bytes_of(node.type, known), node) for node in held), key=lambda pair: pair[0])


def out_of_memory(graph: Graph, where: str, cause: BaseException) -> OutOfMemory:
    values = (f"{node.describe()}, {brief(node.type)}, {amount(size)}" for size, node in largest_values(graph, 3))
    detail = " ".join(str(cause).removeprefix("RESOURCE_EXHAUSTED:").split())[:120].rstrip(".")
    return OutOfMemory(
        f"out of {where} memory{f' ({detail})' if detail else ''}; the largest values are {'; '.join(values)};"
        " try smaller inputs, or go through them in parts with iterate"
    )


def amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"
