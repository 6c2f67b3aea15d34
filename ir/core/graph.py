"""A graph: nodes in order, each type-checked as it is added."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ir import limits
from ir.core import comparison  # noqa: F401  `comparison` gives nodes their `==`.
from ir.core.bodies import DISCARDED, capture, close_over, lineage, receiver, traced_graph
from ir.core.builder import Builder
from ir.core.copying import Copy
from ir.core.node import Node
from ir.core.origins import current_origin
from ir.core.printer import render
from ir.core.registry.operation import Attrs, Effect
from ir.core.registry.table import lookup
from ir.core.structures import Form, is_record, record_fields, with_form
from ir.errors import GraphError, InputError, brief, suggest
from ir.types import ArrayType, ScalarType, Type, as_type, f32, f64, i32, is_symbolic, outline
from ir.types.formulas import Formula, Real
from ir.values.host import store_value, to_host

if TYPE_CHECKING:
    from ir.core.context import Context
    from ir.core.registry.op import Op


class Graph(Builder):
    """Nodes in order, one of which is the output. Make one with `Context.create_graph` or `ir.trace`."""

    _call: Callable[..., Any]
    _picture: Callable[[Graph], str]
    """The packages that call and draw a graph lie above this one, and put these here."""

    def __init__(self, context: Context, id: int | None, outer: Graph | None = None) -> None:
        self.context = context
        self.id = id
        self.name: str | None = None
        self.annotations: tuple[Any, ...] = ()
        self.is_finalized = False
        self._nodes: list[Node] = []
        self._named: dict[str, Node] = {}
        self._output: Node | None = None
        self.outer = outer
        self.captures: dict[Node, Node] = {}  # From nodes of the outer graph to our inputs for them.

    # Adding nodes

    def apply(self, op: Op | str, operands: Sequence[Any] = (), attrs: Attrs | None = None) -> Node:
        """Adds a node. Operands that are Python values become constants. A refused node leaves no trace."""
        op = lookup(op) if isinstance(op, str) else op
        graph = receiver(self, op)
        place = current_origin()
        try:
            graph._require_open()
            if all(type(operand) is Node and operand.graph is graph for operand in operands):
                return graph.append(op, operands, *op.check(graph, operands, attrs or {}), place)
            with graph.atomically():
                nodes = graph._operand_nodes(op, operands, attrs or {})
                return graph.append(op, nodes, *op.check(graph, nodes, attrs or {}), place)
        except (GraphError, InputError) as error:
            shown = ", ".join(outline(x.type) if isinstance(x, Node) else brief(x, 30) for x in operands[:4])
            shown += ", ..." if len(operands) > 4 else ""
            call, at = f"{op.name}({shown})", f" at {place}" if place else ""
            raise GraphError(f"{call}{at}: {error}").located(None, place, f"{call}: {error}") from None

    def append(self, op: Op, operands: Sequence[Node], attrs: Attrs, type: Type, place: str) -> Node:
        """Adds a node that has been checked already."""
        if (id := len(self._nodes)) >= limits.nodes:
            raise GraphError(f"{self.describe()} would have {limits.exceeded('nodes', id + 1, 'nodes')}")
        node = Node(self, id, op, tuple(operands), attrs, type, place)
        self._nodes.append(node)
        return node

    def append_copy(self, node: Node, op: Op, operands: Sequence[Node], attrs: Attrs, type: Type) -> Node:
        """Adds a checked node with the name, number, origin and annotations of one from another graph."""
        copy = self.append(op, operands, attrs, type, node.origin)
        copy.number, copy.annotations = node.number, node.annotations
        if node.name is not None:
            copy.name = node.name
            self._named[node.name] = copy
        return copy

    def take_place(self, node: Node) -> None:
        """Puts a node in the place of the latest one, which it equals and which nothing uses yet."""
        self._nodes[node.id] = node

    def as_node(self, given: Any, scalar: ScalarType | None = None) -> Node:
        """A node for a node, a Python value, or tuples, dicts and dataclasses of them. None is the empty tuple."""
        if isinstance(given, Node):
            return given
        if isinstance(given, Formula | Real) or is_symbolic(given):
            return self._size_node(given, scalar)
        if isinstance(given, Mapping):
            return with_form(self.create_named_tuple(given), given)
        if is_record(given):
            return with_form(self.create_named_tuple(record_fields(given)), given)
        if given is None or (isinstance(given, tuple) and scalar is None) or _holds_node(given):
            return with_form(self.create_tuple(given or ()), given)
        if scalar is None:
            return self.apply("Constant", [], {"value": store_value(given)})
        rank = len(getattr(given, "shape", None) or _nesting(given))
        return self.constant(ArrayType((None,) * rank, scalar), given)

    def _size_node(self, given: Any, scalar: ScalarType | None) -> Node:
        if scalar is not None and scalar.is_complex:
            return self._size_node(given, scalar.real).cast(scalar)
        if not isinstance(given, Real):
            return self.apply("FromSize", [], {"size": given, "scalar_type": scalar or i32})
        if scalar is not None and not scalar.is_float:
            raise GraphError(
                f"this arithmetic on a size gives a float, and the other operand is {scalar}; use // or cast"
            )
        wide = f64 if scalar is f64 else f32
        result: Node = given.function(self.as_node(given.left, wide), self.as_node(given.right, wide))
        return result if scalar in (None, wide) else result.cast(scalar)

    @contextlib.contextmanager
    def atomically(self) -> Iterator[None]:
        """Removes the nodes that the block added if it raises."""
        marks = [(graph, len(graph._nodes)) for graph in lineage(receiver(self))]
        try:
            yield
        except BaseException:
            for graph, mark in marks:
                graph.truncate_to(mark)
            raise

    def truncate_to(self, length: int) -> None:
        """Discards the latest nodes of an open graph."""
        for node in self._nodes[length:]:
            if node.name is not None:
                del self._named[node.name]
            if node is self._output:
                self._output = None
            node.graph = _DISCARDED
        del self._nodes[length:]
        self.captures = {outer: inner for outer, inner in self.captures.items() if inner.id < length}

    def _require_open(self) -> None:
        if self is _DISCARDED:
            raise GraphError(f"an operand {DISCARDED}")
        if self.is_finalized:
            raise GraphError("the graph is finalized, so it takes no more nodes")

    def _operand_nodes(self, op: Op, operands: Sequence[Any], attrs: Attrs) -> list[Node]:
        nodes = []
        known = [operand.type if isinstance(operand, Node) else None for operand in operands]
        # An array settles the type of the Python numbers beside it, whichever comes first.
        for position in sorted(range(len(operands)), key=lambda i: _typing_order(operands[i])):
            node = operands[position]
            if not isinstance(node, Node):
                node = self.as_node(node, op.literal_scalar(position, known, attrs))
                known[position] = node.type
            nodes.append((position, node))
        return [capture(self, node) for _, node in sorted(nodes, key=lambda pair: pair[0])]

    # Bodies given as Python functions

    @property
    def root(self) -> Graph:
        """The graph that holds the parameters: this one, unless it is a body that is being traced."""
        return list(lineage(self))[-1]

    def close_over(
        self, bodies: Sequence[Graph | Callable[..., Any]], types: Sequence[Type], forms: Sequence[Form | None] = ()
    ) -> tuple[list[Graph], list[Node]]:
        return close_over(receiver(self), bodies, types, forms)

    def trace(self, function: Callable[..., Any], inputs: Sequence[Any]) -> None:
        """Makes the output what the function gives for the inputs."""
        token = traced_graph.set(self)
        try:
            self.set_output_node(function(*inputs))
        finally:
            traced_graph.reset(token)

    # The graph itself

    def set_output_node(self, output_node: Any) -> Graph:
        """Sets the output, once. A tuple or dict of nodes becomes a tuple node."""
        if self._output is not None:
            raise GraphError(f"the output is set already, to {self._output.describe()}")
        self._output = capture(self, self.as_node(output_node))
        return self

    def get_output_node(self) -> Node:
        if self._output is None:
            raise GraphError(f"{self.describe()} has no output; call set_output_node first")
        return self._output

    @property
    def has_output(self) -> bool:
        return self._output is not None

    def finalize(self) -> Graph:
        """Bars new nodes, so that the graph can be called, compiled or saved."""
        self.get_output_node()
        self.is_finalized = True
        return self

    def require_finalized(self) -> None:
        if not self.is_finalized:
            raise GraphError(f"{self.describe()} is not finalized; set its output and call finalize() first")

    def set_as_main(self) -> Graph:
        self.context.set_main_graph(self)
        return self

    def set_name(self, name: str) -> Graph:
        self.context.name_graph(self, name)
        return self

    def get_name(self) -> str:
        if self.name is None:
            raise GraphError(f"{self.describe()} has no name")
        return self.name

    def name_node(self, node: Node, name: str) -> None:
        self.context.check_new_name(name, node.name, self._named, node.describe)
        node.name = name
        self._named[name] = node

    def has_name(self, name: str) -> bool:
        return name in self._named

    def release_name(self, name: str) -> None:
        """Frees the name of a node that the rewriter has removed from its working copy."""
        del self._named[name]

    def retrieve_node(self, name: str) -> Node:
        if name not in self._named:
            raise GraphError(f"{self.describe()} has no node named {name!r}{suggest(name, self._named)}")
        return self._named[name]

    def get_nodes(self) -> list[Node]:
        return list(self._nodes)

    def get_num_nodes(self) -> int:
        return len(self._nodes)

    def get_node_by_id(self, id: int) -> Node:
        if not isinstance(id, int) or not 0 <= id < len(self._nodes):
            raise GraphError(f"{self.describe()} has {len(self._nodes)} nodes, and none with the id {brief(id)}")
        return self._nodes[id]

    def get_id(self) -> int:
        if self.id is None:
            raise GraphError("a body made from a Python function has no id in its context")
        return self.id

    def get_context(self) -> Context:
        return self.context

    def get_annotations(self) -> list[Any]:
        return list(self.annotations)

    def add_annotation(self, annotation: Any) -> Graph:
        self.annotations += (self.context.checked_annotation(annotation),)
        return self

    def describe(self) -> str:
        """How messages name the graph."""
        if self.name is not None:
            return f"graph {self.name!r}"
        return "the body" if self.id is None else f"graph {self.id}"

    def _nodes_of(self, op: str) -> list[Node]:
        if self.is_finalized:
            return list(self._sources[op])
        return [node for node in self._nodes if node.op == op]

    @cached_property
    def _sources(self) -> dict[str, list[Node]]:
        return {op: [node for node in self._nodes if node.op == op] for op in ("Input", "Parameter")}

    @property
    def inputs(self) -> list[Node]:
        """The `Input` nodes, in order. Parameters are not among them."""
        return self._nodes_of("Input")

    @property
    def parameter_nodes(self) -> list[Node]:
        return self._nodes_of("Parameter")

    @property
    def parameters(self) -> dict[str, Any]:
        """The stored values of the trainable parameters, by name."""
        return self._stored_values(trainable=True)

    @property
    def buffers(self) -> dict[str, Any]:
        """The stored values of the parameters that are not trainable, by name."""
        return self._stored_values(trainable=False)

    def _stored_values(self, *, trainable: bool) -> dict[str, Any]:
        nodes = (node for node in self.parameter_nodes if node.attrs["trainable"] == trainable)
        return {str(node.name): to_host(node.attrs["value"].value, node.type) for node in nodes}

    @cached_property
    def effects(self) -> Effect:
        """The effects of all nodes together."""
        self.require_finalized()
        effects = Effect.PURE
        for distinct in {node.effects for node in self._nodes}:
            effects |= distinct
        return effects

    @cached_property
    def schedule(self) -> list[tuple[Node, list[int]]]:
        """Each node, with the ids of the values that nothing needs after it."""
        self.require_finalized()
        last_use = list(range(len(self._nodes)))
        for node in self._nodes:
            for operand in node.operands:
                last_use[operand.id] = node.id
        released: list[list[int]] = [[] for _ in self._nodes]
        for id, user in enumerate(last_use):
            if id != self.get_output_node().id:
                released[user].append(id)
        return list(zip(self._nodes, released, strict=True))

    def reachable_graphs(self) -> list[Graph]:
        """This graph and all that it runs, each once, with callees before their callers."""
        done: dict[Graph, None] = {}
        stack = [(self, False)]
        while stack:
            graph, expanded = stack.pop()
            if expanded:
                done[graph] = None
            elif graph not in done:
                stack.append((graph, True))
                stack += [(sub, False) for node in graph._nodes[::-1] for sub in node.subgraphs[::-1]]
        return list(done)

    def prepare_input_values(self, values: Mapping[str, Any]) -> list[Any]:
        """Values given by input name, as a list in the inputs' order."""
        for name in values:
            self.retrieve_node(name)
        for node in self.inputs:
            if node.name not in values:
                problem = "has no name" if node.name is None else "has no value"
                raise InputError(f"the input {node.describe()} {problem}")
        return [values[str(node.name)] for node in self.inputs]

    def empty_copy(self) -> Graph:
        """A graph without nodes that has our name and annotations, and is no part of any context's list."""
        copy = Graph(self.context.fresh(), None)
        copy.name, copy.annotations = self.name, self.annotations
        return copy

    def with_parameters(self, parameters: Mapping[str, Any]) -> Graph:
        """The same graph with new stored values for some parameters or buffers, whose types must stay."""
        self.require_finalized()
        known = {str(node.name): node for node in self.parameter_nodes}
        stored = {}
        for name, given in parameters.items():
            if name not in known:
                raise InputError(f"{self.describe()} has no parameter {name!r}{suggest(name, known)}")
            stored[known[name]] = store_value(given, known[name].type, f"parameter {name!r}")
        copy = Copy(self)
        for node in self._nodes:
            copy.add(node, attrs={**node.attrs, "value": stored[node]} if node in stored else None)
        return copy.finish()

    def input(self, input_type: Type | ScalarType, name: str | None = None) -> Node:
        """Adds the next input."""
        with self.atomically():
            node = self.apply("Input", [], {"type": as_type(input_type)})
            return node if name is None else node.set_name(name)

    def __call__(self, /, *inputs: Any, prefix: str = "", parameters: Any = None, **named: Any) -> Any:
        """Adds this graph's nodes to the one that is being built, and gives the output for these nodes.

        Args:
            prefix: starts the names under which the parameters join that graph. Calls with one prefix share them.
            parameters: nodes by name, to use in place of some or all of the stored parameters.
        """
        return Graph._call(self, inputs, named, prefix, parameters)

    def _repr_svg_(self) -> str:
        return Graph._picture(self)

    def __enter__(self) -> Graph:
        return self

    def __exit__(self, error_class: type[BaseException] | None, *_: object) -> None:
        if error_class is None:
            self.finalize()

    def __str__(self) -> str:
        return render(self)

    def __repr__(self) -> str:
        inputs = ", ".join(str(node.type) for node in self.inputs)
        output = self._output.type if self._output is not None else "?"
        return f"<{self.describe()}: ({inputs}) -> {output}, {len(self._nodes)} nodes>"


_DISCARDED = Graph(None, None)  # type: ignore[arg-type]
"""The graph of nodes that `atomically` removed, so that a stray reference to one is refused."""


def _typing_order(operand: Any) -> int:
    return 0 if hasattr(operand, "dtype") else 2 if isinstance(operand, Formula) else 1


def _holds_node(given: Any) -> bool:
    """Whether this is a sequence that no array could stand for."""
    if not isinstance(given, list | tuple) or set(map(type, given)) <= {int, float, bool}:
        return False
    return any(isinstance(item, Node | Formula | Mapping) or is_record(item) or _holds_node(item) for item in given)


def _nesting(given: Any) -> tuple[int, ...]:
    if not isinstance(given, list | tuple):
        return tuple(getattr(given, "shape", ()))
    return (len(given), *(_nesting(given[0]) if given else ()))
