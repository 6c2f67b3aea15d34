"""`vmap`, as JAX has it, for functions of nodes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.structures import map_leaves, member, members_of, rebuilt, tree_leaves, unpacked
from ir.core.tracing import graph_of, trace_body
from ir.errors import GraphError, brief
from ir.types import ArrayType, Dim
from ir.types.dimensions import normalize_axis


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, axis_size: Dim = None) -> Callable[..., Any]:
    """Gives the function that applies `fn` to each slice of its arguments, and stacks the results.

    Args:
        in_axes: the axis to map, or None to pass an argument whole. A tuple has an entry for each argument, which may
            be a container like that argument. Keyword arguments are mapped along their first axis.
        out_axes: where each result gets the mapped axis, likewise.
        axis_size: the number of slices, for a call that maps no argument.

    Each slice draws its own random numbers.
    """

    def mapped(*args: Any, **keywords: Any) -> Any:
        graph = graph_of([args, keywords], "vmap")
        with graph.atomically():
            sliced = _replaced(
                (args, keywords), (in_axes, 0), "in_axes", lambda x, axis: _Slice(graph.as_node(x), axis)
            )
            vectors = [each.vector for each in tree_leaves(sliced) if isinstance(each, _Slice)]
            if axis_size is not None:
                vectors.append(graph.arange(axis_size).array_to_vector())
            if not vectors:
                raise GraphError("vmap: no argument is mapped, so give axis_size")
            rows, results = graph.zip(vectors), []

            def step(row: Node) -> tuple[Node, ...]:
                elements = iter(row)
                own, named = map_leaves(lambda x: next(elements) if isinstance(x, _Slice) else x, sliced)
                results.append(map_leaves(lambda x: unpacked(graph.as_node(x)), fn(*own, **named)))
                return tuple(tree_leaves(results[0]))

            (body,), captured = graph.close_over([step], [rows.vector_type.element])
            if body.effects & (Effect.ORDERED | Effect.SIZES):  # Then the slices take turns.
                types = [graph.as_node(()).type, *(node.type for node in body.inputs)]
                turn = trace_body(lambda state, *given: (state, state.graph.call(body, given)), types)
                outputs = member(graph.iterate(turn, (), rows, *captured), 1)
            else:
                outputs = graph.map(body, rows, *captured)
            columns: Iterator[Node] = iter(graph.unzip(outputs))
            return _replaced(map_leaves(lambda _: next(columns), results[0]), out_axes, "out_axes", _stacked)

    vars(mapped)["__wrapped__"] = fn
    return mapped


class _Slice:
    """Stands for an argument's element."""

    def __init__(self, node: Node, axis: int) -> None:
        if isinstance(node.type, ArrayType):
            axes = list(range(node.ndim))
            first = axes.pop(normalize_axis(axis, node.ndim))
            node = (node.permute_axes([first, *axes]) if first else node).array_to_vector()
        elif axis != 0:
            raise GraphError(f"vmap: a vector is mapped along axis 0, got {axis}")
        self.vector = node


def _stacked(vector: Node, axis: int) -> Node:
    if not isinstance(vector.vector_type.element, ArrayType) and axis == 0:
        return vector
    array = vector.vector_to_array()
    axes = list(range(1, array.ndim))
    axes.insert(place := normalize_axis(axis, array.ndim), 0)
    return array.permute_axes(axes) if place else array


def _replaced(tree: Any, axes: Any, option: str, replace: Callable[[Any, int], Any]) -> Any:
    """Replaces each leaf that has an axis. `axes` is one for all, or a container like the tree."""
    if axes is None:
        if option == "out_axes" and any(True for _ in tree_leaves(tree)):
            raise GraphError("out_axes: every result gets the mapped axis; compute one that has none outside vmap")
        return tree
    tree = unpacked(tree) if isinstance(tree, Node) else tree
    members = members_of(tree)
    if isinstance(axes, int):
        if members is None:
            return replace(tree, axes)
        return rebuilt(tree, [_replaced(each, axes, option, replace) for each in members])
    if isinstance(tree, Mapping) and isinstance(axes, Mapping):
        own = [axes[name] for name in tree] if axes.keys() == tree.keys() else None
    else:
        own = list(axes) if isinstance(axes, list) else members_of(axes)
    if members is None or own is None or len(own) != len(members):
        raise GraphError(
            f"{option}: expected an axis, None, or one of those for each of {brief(tree)}, got {brief(axes)}"
        )
    return rebuilt(tree, [_replaced(*pair, option, replace) for pair in zip(members, own, strict=True)])
