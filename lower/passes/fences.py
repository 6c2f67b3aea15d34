"""Bounding XLA's fusion, so that compile time grows linearly with the graph.

XLA fuses a value into each of its readers, so a kernel costs as much as its expression written out as a tree, which can
be exponential in the number of nodes. A fence makes XLA keep a value in memory. Each kernel also costs about 10 ms to
compile however small it is, so like values that are ready at the same time share one fence, and one kernel.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from weakref import WeakKeyDictionary

from ir.core.copying import Copy
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.signature import SignatureOp
from ir.core.registry.traits import Trait
from ir.types import ArrayType, TupleType, Type
from lower.passes.rereading import reread_values

MIN_NODES = 128
MAX_TREE = 256
"""A graph gets fences only if it has `MIN_NODES`, and some expression would have more ops than this."""

_TINY_ELEMENTS = 256
_SMALL_ELEMENTS = 4096
# A small value costs nothing to store, so it is fenced sooner, and as soon as it would be computed twice.
_MAX_SMALL_TREE, _MAX_SHARED_SMALL_TREE = 64, 2
_MAX_PACKED = 8  # XLA fuses nothing into a concatenation of more.


def _fence_type(*values: Type, everywhere: bool) -> Type:
    """The operands, which have one type, computed by one kernel and kept in memory: on a CPU, or `everywhere`."""
    return TupleType(values)


fence = SignatureOp("Fence", _fence_type)  # Not registered: it exists only while a graph is lowered.

_weights: WeakKeyDictionary[Graph, int] = WeakKeyDictionary()


def with_fences(graph: Graph) -> Graph:
    """Gives the graph with fences where it needs them."""
    own = {node: 0 if node.has(Trait.FREE) else _weight(node) for node in graph.get_nodes()}
    reread = reread_values(graph)
    needed = _residual_streams(graph) | _gates(graph) | reread
    if sum(own.values()) < MIN_NODES or not _plan(own, lambda node: MAX_TREE):
        return _rebuild(graph, needed, reread) if needed else graph
    uses = Counter(operand for node in own for operand in node.operands)

    def limit(node: Node) -> int:
        if not _is_small(node.type):
            return MAX_TREE
        return _MAX_SHARED_SMALL_TREE if uses[node] > 1 else _MAX_SMALL_TREE

    return _rebuild(graph, _plan(own, limit) | needed, reread)


def _weight(node: Node) -> int:
    """About how many ops the node lowers to, in code that XLA may fuse with what is around it."""
    if node.op == "Call":
        body = node.attrs["graph"]
    elif node.definition.runs_as_body("jax") or (node.definition.elementwise and node.definition.build is not None):
        body = node.body
    else:
        return 1 if node.operands else 0
    if body not in _weights:
        _weights[body] = sum(map(_weight, body.get_nodes()))
    return _weights[body]


def _residual_streams(graph: Graph) -> set[Node]:
    """Large sums that a product or a norm needs in memory anyway, and that later sums build on.

    XLA would compute each again from all the layers before it, and so keep all of those alive.
    """
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.get_nodes():
        for operand in node.operands:
            users[operand].append(node)
            if operand.op == "PermuteAxes" and node.has(Trait.OWN_KERNEL):  # A convolution undoes that itself.
                users[operand.operands[0]].append(node)
    reads: dict[Node, int] = {}
    streams = set()
    for node in graph.get_nodes():
        is_large = isinstance(node.type, ArrayType) and not _is_small(node.type)
        is_fused = node.definition.elementwise or node.has(Trait.ROW_NORM)
        reads[node] = sum(reads[operand] for operand in set(node.operands)) if is_fused else int(is_large)
        storing = Trait.ROW_NORM | Trait.OWN_KERNEL if len(users[node]) > 1 else Trait.ROW_NORM
        if reads[node] > 1 and any(user.has(storing) for user in users[node]):
            streams.add(node)
            reads[node] = 1
    return streams


def _gates(graph: Graph) -> set[Node]:
    """What a recurrent step cuts apart: its sums with a product, and the row of its inputs that it adds to one.

    XLA would compute or fetch those again in each kernel that reads a part, and there without vector instructions.
    """
    nodes = graph.get_nodes()
    if not any(node.has(Trait.PRODUCT) for node in nodes):
        return set()
    cuts = Counter(node.operands[0] for node in nodes if node.op == "GetSlice")
    found = set()
    for node, count in cuts.items():
        is_sum = node.op == "Add" and any(each.has(Trait.PRODUCT) for each in node.operands)
        is_row = node.op == "TupleGet" and node.operands[0].op == "Input"
        if count > 1 and (is_sum or is_row) and not _is_small(node.type, _TINY_ELEMENTS):
            found.add(node)
    return found


def _is_small(of: Type, most: int = _SMALL_ELEMENTS) -> bool:
    elements = 1
    for dim in of.shape if isinstance(of, ArrayType) else (None,):
        elements *= dim if isinstance(dim, int) else _SMALL_ELEMENTS + 1
    return elements <= most


def _plan(own: dict[Node, int], limit: Callable[[Node], int]) -> set[Node]:
    tree: dict[Node, int] = {}
    fenced = set()
    for node, weight in own.items():
        if not node.operands or node.has(Trait.OWN_KERNEL):
            tree[node] = 0
        elif node.op == "TupleGet" and node.operands[0].op == "CreateTuple":
            tree[node] = tree[node.operands[0].operands[node.attrs["index"]]]
        else:
            # A body may read each of its operands many times.
            tree[node] = weight + sum(tree[operand] for operand in node.operands) * (2 if weight > 1 else 1)
        if weight and tree[node] > limit(node):
            fenced.add(node)
            tree[node] = 0
    return fenced


def _rebuild(graph: Graph, fenced: set[Node], reread: set[Node]) -> Graph:
    """Orders the nodes by the number of fences before them, so that fences of one level can be shared."""
    level_of: dict[Node, int] = {}
    levels: dict[int, list[Node]] = defaultdict(list)
    effects_level = 0
    for node in graph.get_nodes():
        level = max((level_of[operand] + (operand in fenced) for operand in node.operands), default=0)
        if node.effects:  # Which keep their order.
            level = effects_level = max(level, effects_level)
        level_of[node] = level
        levels[level].append(node)

    copy = Copy(graph)
    for _, nodes in sorted(levels.items()):
        packs: dict[Type | Node, list[Node]] = defaultdict(list)
        for node in nodes:
            copy.add(node)
            if node in fenced:
                packs[node.type if _is_small(node.type) else node].append(node)
        for pack in packs.values():
            for start in range(0, len(pack), _MAX_PACKED):
                members = pack[start : start + _MAX_PACKED]
                attrs = {"everywhere": not reread.isdisjoint(members)}
                copy.update(zip(members, copy.graph.apply(fence, [copy[x] for x in members], attrs), strict=True))
    return copy.finish()
