"""Finding the values that must be computed only once, because they are set against a summary of themselves.

XLA computes a value again in each kernel that reads it, and may round differently in each, since it contracts a product
and a sum where it can. `x - max(x)` is then not 0 at the peak, and for large `x` a softmax is NaN.
See https://github.com/jax-ml/jax/issues/37234.
"""

from collections import defaultdict

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.traits import Trait
from ir.types import ArrayType


def reread_values(graph: Graph) -> set[Node]:
    """What to keep in memory, so that all readers of such a value see the same floats."""
    sources: dict[Node, Node] = {}  # From a value that only moves the elements of another, to that one.
    readers: dict[Node, list[Node]] = defaultdict(list)
    reread = []
    for node in graph.get_nodes():
        if node.has(Trait.IDENTITY) or node.op in ("Reshape", "PermuteAxes", "Get", "GetSlice"):
            sources[node] = sources.get(node.operands[0], node.operands[0])
            continue
        if node.op in ("LayerNorm", "Var"):  # Whose lowerings have no body, in which this pass would find the readers.
            reread.append(node.operands[0])
        for operand in node.operands:
            readers[sources.get(operand, operand)].append(node)
    reread += [node for node, users in readers.items() if _sets_against_summary(users)]
    return {part for node in reread if _is_floats(node) for part in _unsteady_parts(node)}


def _is_floats(node: Node) -> bool:
    return isinstance(node.type, ArrayType) and node.scalar.is_float and bool(node.shape)


def _sets_against_summary(readers: list[Node]) -> bool:
    if 0 < sum(reader.has(Trait.EXTREME) for reader in readers) < len(readers):
        return True
    return any(each.op == "Subtract" for each in readers) and any(each.has(Trait.MEAN) for each in readers)


def _unsteady_parts(node: Node) -> list[Node]:
    """A product plus a value from memory rounds one way only. It stays unfenced, so that attention is one kernel."""
    parts = node.operands if node.op == "Add" and any(map(_is_product, node.operands)) else (node,)
    return [part for part in parts if not _is_product(part) and part.op not in ("Constant", "Parameter")]


def _is_product(node: Node) -> bool:
    """XLA computes a matrix product once, unless it has one term and so is a plain multiplication."""
    is_plain = node.op == "Matmul" or (node.op == "Gemm" and not node.attrs["transpose_a"])
    return is_plain and isinstance(terms := node.operands[0].shape[-1], int) and terms > 1
