"""`grad`, `value_and_grad`, `vjp` and `jvp`, as JAX has them, for functions of nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.structures import Form, conformed, formed, map_leaves, member, unpacked
from ir.core.tracing import graph_of, trace_body
from ir.errors import GraphError, brief, count
from ir.ops import transforms
from ir.ops.control import result_of
from ir.passes.quieting import without_prints
from ir.types import ArrayType, TupleType, Type, u32

Function = Callable[..., Any]


def grad(fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Gives the function for the gradient of a real scalar, by the arguments at `argnums`.

    Those are nodes, or any containers of them, and each gradient has its argument's structure. With `has_aux`, `fn`
    gives a pair whose second member is not differentiated, and the result is `(gradient, aux)`.
    """
    both = value_and_grad(fn, argnums, has_aux)

    def gradient(*args: Any, **keywords: Any) -> Any:
        value, slopes = both(*args, **keywords)
        return (slopes, value[1]) if has_aux else slopes

    return _standing_for(fn, gradient)


def value_and_grad(fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """`grad` whose function gives `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""

    def both(*args: Any, **keywords: Any) -> Any:
        positions = _positions(argnums, len(args))

        def of_chosen(*chosen: Any) -> Any:
            replaced = dict(zip(positions, chosen, strict=True))
            return fn(*(replaced.get(position, each) for position, each in enumerate(args)), **keywords)

        graph = graph_of([args, keywords], "grad")
        with graph.atomically():
            closed = _close(graph, of_chosen, [args[position] for position in positions], has_aux)
            for position, node in zip(positions, closed.primals, strict=True):
                if not all(leaf.scalar.is_inexact for leaf in node.type.leaves()):
                    raise GraphError(f"grad: argument {position} must hold only floats, got {node.type}; cast it")
            if not isinstance(of := closed.value_type, ArrayType) or of.shape or not of.scalar.is_float:
                raise GraphError(f"grad: the function must give a float scalar, got {of}; sum it, or use ir.vjp")
            output, slopes = closed.pulled_back(graph.ones(of))
            value, aux = closed.results(output)
            return (value, aux) if has_aux else value, slopes[0] if isinstance(argnums, int) else slopes

    return _standing_for(fn, both)


def vjp(fn: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Gives `fn(*primals)`, a function from its cotangent to a tuple of the primals', and with `has_aux` the aux.

    The cotangent of an integer is 0.
    """
    graph = graph_of(primals, "vjp")
    with graph.atomically():
        closed = _close(graph, fn, primals, has_aux).repeatable()
        value, aux = closed.results(graph.apply("Call", closed.operands, {"graph": closed.body}))
    closed.body = without_prints(closed.body)
    if Effect.ORDERED in closed.body.effects:
        raise GraphError("vjp would run the function's stateful ops twice; use ir.grad or ir.value_and_grad")

    def pull_back(cotangent: Any) -> tuple[Any, ...]:
        with graph.atomically():
            return closed.pulled_back(_like(graph, cotangent, closed.value_type))[1]

    return (value, pull_back, aux) if has_aux else (value, pull_back)


def jvp(fn: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> tuple[Any, ...]:
    """Gives `fn(*primals)`, its derivative along the tangents, and with `has_aux` the aux."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list) or len(primals) != len(tangents):
        raise GraphError(f"jvp: expected two tuples of one length, got {brief(primals)} and {brief(tangents)}")
    graph = graph_of([primals, tangents], "jvp")
    with graph.atomically():
        closed = _close(graph, fn, primals, has_aux)
        directions = tuple(_like(graph, each, node.type) for each, node in zip(tangents, closed.primals, strict=True))
        both = graph.apply(transforms.push_forward, [directions, *closed.operands], {"graph": closed.body})
        value, aux = closed.results(member(both, 0))
        slope = closed.value.of(member(both, 1))
        return (value, slope, aux) if has_aux else (value, slope)


def _standing_for(fn: Function, transformed: Function) -> Function:
    """`ir.trace` then names the inputs as the original does."""
    if not callable(fn):
        raise GraphError(f"expected a function of nodes, got {brief(fn)}")
    vars(transformed)["__wrapped__"] = fn
    return transformed


def _positions(argnums: int | Sequence[int], length: int) -> list[int]:
    given = list(argnums) if isinstance(argnums, tuple | list | range) else [argnums]
    valid = [each % length for each in given if isinstance(each, int) and -length <= each < length]
    if len(set(valid)) != len(given):
        raise GraphError(
            f"argnums: expected distinct positions among {count(length, 'argument')}, got {brief(argnums)}"
        )
    return valid


def _packed(graph: Graph, tree: Any) -> Node:
    return graph.as_node(map_leaves(graph.as_node, tree))


def _like(graph: Graph, given: Any, wanted: Type) -> Node:
    if isinstance(wanted, ArrayType):
        return graph.as_node(given, wanted.scalar)
    return conformed(_packed(graph, given), wanted)


@dataclass(frozen=True)
class _Layout:
    """How the user holds a value: as a node, or in Python's containers."""

    form: Form | None
    is_node: bool

    def of(self, node: Node) -> Any:
        node.form = self.form
        return formed(node, self.form) if self.is_node else unpacked(node)


@dataclass
class _Closed:
    """A function as a subgraph that gives `(value, aux)`."""

    graph: Graph
    body: Graph
    primals: list[Node]
    captured: list[Node]
    arguments: list[_Layout]
    value: _Layout
    aux: _Layout

    @property
    def operands(self) -> list[Node]:
        return [*self.primals, *self.captured]

    @property
    def value_type(self) -> Type:
        pair = result_of(self.body, [node.type for node in self.operands])
        assert isinstance(pair, TupleType)
        return pair.elements[0]

    def results(self, output: Node) -> tuple[Any, Any]:
        return self.value.of(member(output, 0)), self.aux.of(member(output, 1))

    def pulled_back(self, cotangent: Node) -> tuple[Node, tuple[Any, ...]]:
        attrs = {"graph": self.body, "count": len(self.primals)}
        both = self.graph.apply(transforms.pull_back, [cotangent, *self.operands], attrs)
        slopes = member(both, 1)
        return member(both, 0), tuple(layout.of(member(slopes, i)) for i, layout in enumerate(self.arguments))

    def repeatable(self) -> "_Closed":
        """Makes all runs of the subgraph draw the same numbers."""
        if Effect.RANDOM in (body := self.body).effects:
            self.captured.append(self.graph.random(u32[2]))
            types = [node.type for node in self.operands]
            self.body = trace_body(lambda *given: transforms.call_with_key(given[-1], given[:-1], graph=body), types)
        return self


def _close(graph: Graph, fn: Function, given: Sequence[Any], has_aux: bool) -> _Closed:
    primals = [_packed(graph, each) for each in given]
    arguments = [_Layout(node.form, isinstance(each, Node)) for node, each in zip(primals, given, strict=True)]
    results: list[_Layout] = []

    def paired(*inputs: Node) -> tuple[Node, ...]:
        result = fn(*(layout.of(node) for layout, node in zip(arguments, inputs, strict=True)))
        if has_aux and isinstance(result, Node):
            result = unpacked(result)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise GraphError(f"has_aux: the function must give a pair (value, aux), got {brief(result)}")
        parts = result if has_aux else (result, ())
        nodes = tuple(_packed(graph, part) for part in parts)
        results.extend(_Layout(node.form, isinstance(part, Node)) for node, part in zip(nodes, parts, strict=True))
        return nodes

    (body,), captured = graph.close_over([paired], [node.type for node in primals])
    return _Closed(graph, body, primals, captured, arguments, *results)
