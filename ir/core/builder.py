"""The methods of `Graph` that add nodes, spelled as CipherCore's documentation spells them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import update_wrapper
from typing import TYPE_CHECKING, Any

from ir.core import spellings
from ir.core.node import Node
from ir.core.registry.operation import Attrs, Operation
from ir.core.registry.table import find, find_function
from ir.core.structures import Form, conformed, formed
from ir.errors import GraphError, InputError, brief, count
from ir.types import ArrayType, Dim, ScalarType, TupleType, Type, VectorType, array_type, as_items, as_pairs, as_type
from ir.types.formulas import Formula
from ir.values import TypedValue
from ir.values.host import store_value

if TYPE_CHECKING:
    from ir.core.graph import Graph
    from ir.core.registry.op import Op

    Body = Graph | Callable[..., Any]

AnyType = Type | ScalarType
Operand = Any
"""A node, or a Python value that becomes a constant."""
_NO_VALUE: Any = object()


class JoinType(enum.StrEnum):
    Inner = "Inner"
    Left = "Left"
    Union = "Union"
    Full = "Full"


class Builder:
    """Each method is documented with its op. Any op without a method here is one all the same: `g.tanh(x)`."""

    def apply(self, op: Op | str, operands: Sequence[Any] = (), attrs: Attrs | None = None) -> Node:
        raise NotImplementedError

    def as_node(self, given: Any, scalar: ScalarType | None = None) -> Node:
        raise NotImplementedError

    def atomically(self) -> AbstractContextManager[None]:
        raise NotImplementedError

    def close_over(
        self, bodies: Sequence[Body], types: Sequence[Type], forms: Sequence[Form | None] = ()
    ) -> tuple[list[Graph], list[Node]]:
        raise NotImplementedError

    @property
    def root(self) -> Graph:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Callable[..., Node]:
        if name.startswith("_") or (op := find_function(name)) is None:
            raise AttributeError(f"a graph has no attribute {name!r}, and no op has that name")

        def method(*args: Any, **keywords: Any) -> Node:
            return self.apply_as_written(op, *op.split_arguments(args, keywords))

        return update_wrapper(method, op, updated=())

    def apply_as_written(self, op: Op | str, operands: Sequence[Any], attrs: Attrs) -> Node:
        """`apply`, for a call that may be a user's."""
        node = self.apply(op, operands, attrs)
        spellings.check_call(node, attrs)
        return node

    def add_node(
        self,
        node_dependencies: Iterable[Operand],
        graph_dependencies: Iterable[Graph],
        operation: str | Op | Operation,
        **attrs: Any,
    ) -> Node:
        """Adds a node of any op, given by name, as an op, or as another node's `get_operation()`."""
        op, attrs = _resolve(operation, attrs)
        graphs, slots = as_items(graph_dependencies, "graphs"), op.subgraph_attributes()
        if graphs and len(graphs) != len(slots):
            raise GraphError(f"{op.name} takes {count(len(slots), 'graph')}, got {len(graphs)}")
        attrs.update(zip(slots, graphs, strict=False))
        return self.apply(op, as_items(node_dependencies, "nodes"), attrs)

    def custom_op(self, op: Any = None, arguments: Iterable[Operand] | None = None, /, **attrs: Any) -> Node:
        """Adds a node of a registered op, given by name or as an object that may carry attributes."""
        # Both may be keywords, which are attributes instead once they are given by position.
        op = attrs.pop("op", None) if op is None else op
        arguments = attrs.pop("arguments", ()) if arguments is None else arguments
        definition, attrs = _resolve(op, attrs)
        return self.apply(definition, *definition.flatten_operands(as_items(arguments, "nodes"), attrs))

    # Sources

    def zeros(self, t: AnyType) -> Node:
        return self.apply("Zeros", [], {"type": t})

    def ones(self, t: AnyType) -> Node:
        return self.apply("Ones", [], {"type": t})

    def constant(self, output_type: Any, value: Any = _NO_VALUE) -> Node:
        """A fixed value. Given alone, an array keeps its dtype, and Python numbers are `i32` or `f32`."""
        if value is _NO_VALUE:
            if isinstance(output_type, Type | ScalarType):
                raise GraphError(f"constant({output_type}) is missing its value")
            output_type, value = None, output_type
        return self.apply("Constant", [], {"value": _stored(value, output_type, "the constant")})

    def parameter(self, name: str, value: Any, type: AnyType | None = None, *, trainable: bool = True) -> Node:
        """A named input of the root graph with a stored value. One that is not trainable is a buffer.

        Asking for it again, with the same value, gives the same node.
        """
        attrs = {"value": _stored(value, type, f"parameter {name!r}"), "trainable": trainable}
        if (
            isinstance(name, str)
            and self.root.has_name(name)
            and (known := self.root.retrieve_node(name)).op == "Parameter"
        ):
            if known.attrs != attrs:
                raise GraphError(
                    f"the name {name!r} is taken, by a parameter of another value or role; use another name or prefix"
                )
            return known
        with self.atomically():
            return self.apply("Parameter", [], attrs).set_name(name)

    # Arithmetic

    def add(self, a: Operand, b: Operand) -> Node:
        return self.apply("Add", [a, b])

    def subtract(self, a: Operand, b: Operand) -> Node:
        return self.apply("Subtract", [a, b])

    def multiply(self, a: Operand, b: Operand) -> Node:
        return self.apply("Multiply", [a, b])

    def mixed_multiply(self, a: Operand, b: Operand) -> Node:
        return self.apply("MixedMultiply", [a, b])

    def dot(self, a: Operand, b: Operand) -> Node:
        return self.apply("Dot", [a, b])

    def matmul(self, a: Operand, b: Operand) -> Node:
        return self.apply("Matmul", [a, b])

    def truncate(self, a: Operand, scale: int) -> Node:
        return self.apply("Truncate", [a], {"scale": scale})

    def sum(
        self,
        a: Operand,
        axes: Iterable[int] | int | None = None,
        *,
        keepdims: bool = False,
        axis: Iterable[int] | int | None = None,
    ) -> Node:
        if axes is not None and axis is not None:
            raise GraphError("sum takes `axes` or `axis`, which mean the same, but not both")
        return self.apply_as_written("Sum", [a], {"axes": axis if axes is None else axes, "keepdims": keepdims})

    def cum_sum(self, a: Operand, axis: int) -> Node:
        return self.apply("CumSum", [a], {"axis": axis})

    def a2b(self, a: Operand) -> Node:
        return self.apply("A2B", [a])

    def b2a(self, a: Operand, scalar_type: ScalarType) -> Node:
        return self.apply("B2A", [a], {"scalar_type": scalar_type})

    # Arrays

    def permute_axes(self, a: Operand, axes: Iterable[int]) -> Node:
        return self.apply("PermuteAxes", [a], {"axes": axes})

    def get(self, a: Operand, index: Iterable[int]) -> Node:
        return self.apply("Get", [a], {"index": index})

    def get_slice(self, a: Operand, slice: Iterable[Any]) -> Node:
        return self.apply("GetSlice", [a], {"slice": slice})

    def reshape(self, a: Operand, new_type: AnyType | Iterable[Dim] | Dim, *dims: Dim) -> Node:
        """`new_type` may also be a shape, as one argument or as several, in which one -1 stands for what is left."""
        with self.atomically():
            if dims or isinstance(new_type, int | Formula):
                new_type = [new_type, *dims]  # type: ignore[list-item]
            if not isinstance(new_type, Type | ScalarType):
                a = self.as_node(a)
                shape = [None if dim == -1 else dim for dim in as_items(new_type, "dimensions")]
                new_type = array_type(shape, a.scalar)
            return self.apply("Reshape", [a], {"new_type": new_type})

    def stack(self, nodes: Iterable[Operand], outer_shape: Iterable[int] | None = None) -> Node:
        nodes = as_items(nodes, "nodes")
        return self.apply("Stack", nodes, {"outer_shape": [len(nodes)] if outer_shape is None else outer_shape})

    def concatenate(self, nodes: Iterable[Operand], axis: int = 0) -> Node:
        return self.apply("Concatenate", as_items(nodes, "nodes"), {"axis": axis})

    # Containers

    def create_tuple(self, elements: Iterable[Operand]) -> Node:
        return self.apply("CreateTuple", as_items(elements, "nodes"))

    def create_vector(self, element_type: AnyType, elements: Iterable[Operand]) -> Node:
        with self.atomically():
            scalar = element.scalar if isinstance(element := as_type(element_type), ArrayType) else None
            nodes = [self.as_node(item, scalar) for item in as_items(elements, "nodes")]
            return self.apply("CreateVector", nodes, {"element_type": element})

    def create_named_tuple(self, elements: Iterable[tuple[str, Operand]] | Mapping[str, Operand]) -> Node:
        pairs = as_pairs(elements, "node")
        return self.apply("CreateNamedTuple", [node for _, node in pairs], {"names": [name for name, _ in pairs]})

    def tuple_get(self, tuple: Operand, index: int) -> Node:
        return self.apply("TupleGet", [tuple], {"index": index})

    def named_tuple_get(self, tuple: Operand, key: str) -> Node:
        return self.apply("NamedTupleGet", [tuple], {"key": key})

    def vector_get(self, vec: Operand, index: Operand) -> Node:
        if isinstance(index, int) and isinstance(vec, Node) and isinstance(vec.type, VectorType):
            return vec[index]
        return self.apply("VectorGet", [vec, index])

    def zip(self, nodes: Iterable[Operand]) -> Node:
        return self.apply("Zip", as_items(nodes, "nodes"))

    def repeat(self, a: Operand, n: Dim) -> Node:
        return self.apply("Repeat", [a], {"n": n})

    def array_to_vector(self, a: Operand) -> Node:
        return self.apply("ArrayToVector", [a])

    def vector_to_array(self, a: Operand) -> Node:
        return self.apply("VectorToArray", [a])

    # Tables

    def sort(self, a: Operand, key: str) -> Node:
        return self.apply("Sort", [a], {"key": key})

    def join(self, a: Operand, b: Operand, t: JoinType | str, headers: Mapping[str, str]) -> Node:
        return self.apply("Join", [a, b], {"t": t, "headers": headers})

    def join_with_column_masks(self, a: Operand, b: Operand, t: JoinType | str, headers: Mapping[str, str]) -> Node:
        return self.apply("JoinWithColumnMasks", [a, b], {"t": t, "headers": headers})

    # Control

    def call(self, graph: Body, arguments: Iterable[Operand]) -> Node:
        """Runs a finalized graph, or a Python function of nodes, on the arguments."""
        with self.atomically():
            nodes = self._arguments(as_items(arguments, "nodes"), graph)
            (body,), captured = self.close_over([graph], [node.type for node in nodes], _forms(nodes))
            return formed(self.apply("Call", nodes + captured, {"graph": body}), body.get_output_node().form)

    def iterate(
        self,
        graph: Body,
        state: Operand,
        input: Operand,
        *invariants: Operand,
        reverse: bool = False,
        remat: bool = False,
    ) -> Node:
        """Scans `graph(state, element, *invariants) -> (state, output)` over the vector `input`."""
        with self.atomically():
            nodes = self._arguments([state, input, *invariants], graph)
            types = [node.type for node in nodes]
            if not isinstance(types[1], VectorType):
                raise GraphError(f"iterate runs over a vector, got {types[1]}; use array_to_vector or zip")
            step, forms = self._keeping(graph, types[0], has_output=True), [nodes[0].form, None, *_forms(nodes[2:])]
            (body,), captured = self.close_over([step], [types[0], types[1].element, *types[2:]], forms)
            loop = self.apply("Iterate", nodes + captured, {"graph": body, "reverse": reverse, "remat": remat})
            return formed(loop, None if forms[0] is None else Form((), [forms[0], None]))

    def map(self, graph: Body, input: Operand, *invariants: Operand) -> Node:
        """Applies `graph(element, *invariants)`, which has no effects, to all elements of the vector `input`."""
        with self.atomically():
            nodes = self._arguments([input, *invariants], graph)
            if not isinstance(vector := nodes[0].type, VectorType):
                raise GraphError(f"map runs over a vector, got {vector}; use array_to_vector or zip")
            (body,), captured = self.close_over([graph], [vector.element, *(node.type for node in nodes[1:])])
            return self.apply("Map", nodes + captured, {"graph": body})

    def cond(self, condition: Operand, if_true: Body, if_false: Body, *operands: Operand) -> Node:
        """Runs `if_true(*operands)` or `if_false(*operands)`, by a scalar bit."""
        with self.atomically():
            nodes = self._arguments(operands, if_true)
            outputs = [if_true.get_output_node()] if isinstance(if_true, Builder) else []

            def alike(branch: Body) -> Body:
                def run(*inputs: Any) -> Node:
                    outputs.append(self.as_node(branch(*inputs)))
                    return conformed(outputs[-1], outputs[0].type)

                return run if callable(branch) and not isinstance(branch, Builder) else branch

            branches = [alike(if_true), alike(if_false)]
            (first, second), captured = self.close_over(branches, [node.type for node in nodes], _forms(nodes))
            chosen = self.apply("Cond", [condition, *nodes, *captured], {"if_true": first, "if_false": second})
            return formed(chosen, outputs[0].form)

    def while_loop(
        self, condition: Body, body: Body, state: Operand, *invariants: Operand, max_steps: int | None = None
    ) -> Node:
        """Replaces the state by `body(state, *invariants)` while `condition(state, *invariants)` is 1."""
        with self.atomically():
            nodes = self._arguments([state, *invariants], body)
            bodies = [condition, self._keeping(body, nodes[0].type, has_output=False)]
            (condition, body), captured = self.close_over(bodies, [node.type for node in nodes], _forms(nodes))
            attrs = {"condition": condition, "body": body, "max_steps": max_steps}
            return formed(self.apply("WhileLoop", nodes + captured, attrs), nodes[0].form)

    def _keeping(self, body: Body, state: Type, has_output: bool) -> Body:
        """Makes a Python body give the fields of its state in the order in which it takes them."""
        if isinstance(body, Builder) or not callable(body) or not isinstance(state, TupleType):
            return body

        def step(*inputs: Any) -> Node:
            result = self.as_node(body(*inputs))
            return conformed(result, TupleType((state, *result.type.members[1:])) if has_output else state)

        return step

    def _arguments(self, given: Sequence[Operand], body: Body) -> list[Node]:
        """Python numbers adopt the scalar types of a finished body's inputs."""
        declared = [node.type for node in getattr(body, "inputs", ())] if isinstance(body, Builder) else []
        scalars = {i: wanted.scalar for i, wanted in enumerate(declared) if isinstance(wanted, ArrayType)}
        return [self.as_node(item, scalars.get(i)) for i, item in enumerate(given)]

    def print(self, message: str, input: Operand) -> Node:
        return self.apply("Print", [input], {"message": message})

    def assert_(self, message: str, condition: Operand, input: Operand) -> Node:
        return self.apply("Assert", [condition, input], {"message": message})


def _forms(nodes: Sequence[Node]) -> list[Form | None]:
    return [node.form for node in nodes]


def _resolve(operation: Any, attrs: Attrs) -> tuple[Op, dict[str, Any]]:
    if isinstance(operation, str):
        return find(operation), dict(attrs)
    if isinstance(operation, Operation):
        return operation.op, {**operation.attrs, **attrs}
    if not hasattr(operation, "with_attrs"):
        raise GraphError(
            f"expected an op, its name, or `op.with_attrs(...)`, got {brief(operation)}; attributes go in as keywords"
        )
    return operation, dict(attrs)


def _stored(value: Any, declared: AnyType | None, where: str) -> TypedValue:
    try:
        return store_value(value, None if declared is None else as_type(declared), where)
    except InputError as error:
        raise GraphError(str(error)) from None
