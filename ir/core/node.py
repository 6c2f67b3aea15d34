"""A node: one op applied to earlier nodes, with Python's operators for building more."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import MethodType
from typing import TYPE_CHECKING, Any, NoReturn

from ir.core import spellings, structures
from ir.core.array_methods import ArrayMethods
from ir.core.indexing import index_node
from ir.core.registry.operation import Attrs, Effect, Operation
from ir.core.registry.table import find_function
from ir.core.registry.traits import Trait
from ir.errors import GraphError, printable
from ir.types import ArrayType, Dim, ScalarType, Shape, TupleType, Type, VectorType, bit, is_size
from ir.types.dimensions import product

if TYPE_CHECKING:
    from ir.core.graph import Graph
    from ir.core.registry.op import Op

# These only decide how `jnp.sin(node)` and the like are refused.
_JAX_OPERATORS = "jax._src.numpy.array_methods."
_JAX_PRIMITIVES = "jax._src.core.bind"
_NAMED_TUPLE_METHODS = ("_replace", "_asdict", "_fields")
_DICT_METHODS = ("keys", "values", "items")


def _operator(op: str, *, on_bits: str | None = None, reflected: bool = False) -> Callable[[Node, Any], Node]:
    def method(self: Node, other: Any) -> Node:
        spellings.check_operator(op, self)
        is_bits = isinstance(self.type, ArrayType) and self.type.scalar is bit
        return self.graph.apply(on_bits if on_bits and is_bits else op, [other, self] if reflected else [self, other])

    return method


def _asker() -> str:
    """The full name of the function that made Python call the special method that calls this."""
    frame = sys._getframe(1).f_back
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" if frame else ""


class Node(ArrayMethods):
    """A value in a graph. Every op is also a method, as in `x.sum([0])` or `x.tanh()`."""

    __slots__ = (
        "annotations",
        "attrs",
        "definition",
        "effects",
        "form",
        "graph",
        "id",
        "name",
        "number",
        "operands",
        "origin",
        "type",
    )
    _compare: Callable[[str, Node, object], Any]
    """Makes the result of `==`. That is a kind of node, so its own module puts this here."""
    __array_ufunc__ = None  # So that `array * node` reaches `__rmul__`.

    def __init__(
        self, graph: Graph, id: int, op: Op, operands: tuple[Node, ...], attrs: Attrs, type: Type, origin: str
    ) -> None:
        self.graph = graph
        self.id = id
        self.number = id
        """What messages call an unnamed node: in a program, its id in the graph that the user compiled."""
        self.definition = op
        self.operands = operands
        self.attrs = attrs
        self.type = type
        self.origin = origin
        """The Python line or the imported node that this one came from."""
        self.name: str | None = None
        self.annotations: tuple[Any, ...] = ()
        """Hints for other tools, as JSON data. They never change a result."""
        self.form: structures.Form | None = None
        self.effects: Effect = op.effects_of(self)

    @property
    def op(self) -> str:
        return self.definition.name

    def has(self, traits: Trait) -> bool:
        """Whether the op has any of these traits."""
        return bool(self.definition.traits & traits)

    @property
    def subgraphs(self) -> list[Graph]:
        return [self.attrs[name] for name in self.definition.subgraph_attributes()] if self.attrs else []

    @property
    def body(self) -> Graph:
        """What a composite node runs, for the types of its operands."""
        return self.definition.body([operand.type for operand in self.operands], self.attrs)

    @property
    def array_type(self) -> ArrayType:
        """The type, which must be a scalar's or an array's."""
        if not isinstance(self.type, ArrayType):
            raise GraphError.at(self, f"expected a scalar or an array, got {self.type}")
        return self.type

    @property
    def tuple_type(self) -> TupleType:
        if not isinstance(self.type, TupleType):
            raise GraphError.at(self, f"expected a tuple or a named tuple, got {self.type}")
        return self.type

    @property
    def vector_type(self) -> VectorType:
        if not isinstance(self.type, VectorType):
            raise GraphError.at(self, f"expected a vector, got {self.type}")
        return self.type

    @property
    def shape(self) -> Shape:
        return self.array_type.shape

    @property
    def scalar(self) -> ScalarType:
        return self.array_type.scalar

    @property
    def T(self) -> Node:
        return self.graph.permute_axes(self, range(len(self.shape))[::-1])

    def flatten(self) -> Node:
        return self.graph.reshape(self, self.array_type.with_shape([product(self.shape)]))

    def unpack(self) -> Any:
        """Gives a tuple node as the dicts, tuples and dataclasses that it stands for, with nodes in them."""
        return structures.unpacked(self)

    def as_size(self) -> Dim:
        """The size that this node, an integer scalar, holds. A node does this by itself where a size is wanted."""
        return self.graph.apply("ToSize", [self]).shape[0]

    def describe(self) -> str:
        """How messages name the node."""
        if self.has(Trait.STANDS_IN):
            return str(self.attrs["place"])
        label = f"%{self.number}" if self.name is None else repr(self.name)
        return printable(f"node {label} ({self.op}{', ' + self.origin if self.origin else ''})")

    def get_type(self) -> Type:
        return self.type

    def get_id(self) -> int:
        return self.id

    def get_global_id(self) -> tuple[int, int]:
        return self.graph.get_id(), self.id

    def get_graph(self) -> Graph:
        return self.graph

    def get_name(self) -> str | None:
        return self.name

    def get_operation(self) -> Operation:
        return Operation(self.definition, self.attrs)

    def get_node_dependencies(self) -> list[Node]:
        return list(self.operands)

    def get_graph_dependencies(self) -> list[Graph]:
        return self.subgraphs

    def get_annotations(self) -> list[Any]:
        return list(self.annotations)

    def add_annotation(self, annotation: Any) -> Node:
        self.annotations += (self.graph.context.checked_annotation(annotation),)
        return self

    def set_name(self, name: str) -> Node:
        """Names the node, once. Names are unique in a graph."""
        self.graph.name_node(self, name)
        return self

    def set_as_output(self) -> Node:
        self.graph.set_output_node(self)
        return self

    def print(self, message: str) -> Node:
        return self.graph.print(message, self)

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Subtract"), _operator("Subtract", reflected=True)
    __mul__, __rmul__ = _operator("Multiply"), _operator("Multiply", reflected=True)
    __matmul__, __rmatmul__ = _operator("Matmul"), _operator("Matmul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Divide"), _operator("Divide", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("FloorDivide"), _operator("FloorDivide", reflected=True)
    __mod__, __rmod__ = _operator("Modulo"), _operator("Modulo", reflected=True)
    __pow__, __rpow__ = _operator("Power"), _operator("Power", reflected=True)
    __lshift__, __rlshift__ = _operator("ShiftLeft"), _operator("ShiftLeft", reflected=True)
    __rshift__, __rrshift__ = _operator("ShiftRight"), _operator("ShiftRight", reflected=True)
    # On bits these are the ring's own operations, which CipherCore's format can hold.
    __and__ = __rand__ = _operator("BitwiseAnd", on_bits="Multiply")
    __xor__ = __rxor__ = _operator("BitwiseXor", on_bits="Add")
    __or__ = __ror__ = _operator("BitwiseOr")
    __lt__, __le__ = _operator("Less"), _operator("LessEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterEqual")

    def __eq__(self, other: object) -> Any:
        """Compares values where the result is used as a value. As a truth, it says whether this is the same node."""
        return Node._compare("IsEqual", self, other)

    def __ne__(self, other: object) -> Any:
        return Node._compare("IsNotEqual", self, other)

    __hash__ = object.__hash__

    def __neg__(self) -> Node:
        return self.graph.apply("Negative", [self])

    def __abs__(self) -> Node:
        return self.graph.apply("Abs", [self])

    def __invert__(self) -> Node:
        return self.graph.apply("BitwiseNot", [self])

    def __getitem__(self, key: Any) -> Node:
        with self.graph.atomically():
            return index_node(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("a node never changes; get a changed copy with `x.at[key].set(value)`, or masked_set")

    def __iter__(self) -> Iterator[Node]:
        """Lets `a, b = pair` unpack a tuple, a vector or the rows of an array."""
        if isinstance(self.type, TupleType):
            return (self[i] for i in range(len(self.type.elements)))
        length = self.type.length if isinstance(self.type, VectorType) else next(iter(self.shape), None)
        if not is_size(length):
            raise GraphError.at(self, f"cannot unpack {self.type}, which has no fixed length")
        return (self[i] for i in range(length))

    def __getattr__(self, name: str) -> Callable[..., Node]:
        # JAX asks for this before it takes anything as an array. Its operators must go on to our reflected ones.
        if name == "__jax_array__" and not _asker().startswith((_JAX_OPERATORS, _JAX_PRIMITIVES)):
            self.__array__()
        is_container = name not in Node.__slots__ and not name.startswith("__") and isinstance(self.type, TupleType)
        if is_container and (found := self._of_container(name)) is not None:
            return found
        if not name.startswith("_") and name not in Node.__slots__ and (op := find_function(name)):
            method = getattr(type(self.graph), name, None)
            return MethodType(MethodType(method, self.graph) if method else op, self)
        raise AttributeError(f"a node has no attribute {name!r}, and no op has that name")

    def _of_container(self, name: str) -> Any:
        """Gives the attribute that the named tuple or the dict would have for which this node stands, or None."""
        original: Any = None if self.form is None else self.form.original
        if name in getattr(original, "_fields", ()):
            return self[original._fields.index(name)]
        if name in _NAMED_TUPLE_METHODS and hasattr(original, name):
            return getattr(self.unpack(), name)
        if name in _DICT_METHODS and (names := self.tuple_type.names) is not None:
            return getattr({key: self[key] for key in names}, name)
        return self[name] if name in self.tuple_type.fields and find_function(name) is None else None

    def __bool__(self) -> bool:
        raise GraphError(
            f"{self.describe()} has no value while the graph is built, so it is neither true nor false;"
            " choose with `where` or `cond`"
        )

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise GraphError(
            f"{self.describe()} is not an array; use the functions of `ir.ops` on it,"
            " or make a JAX function take nodes with `lower.wrap(fn)(node)`"
        )

    def __str__(self) -> str:
        # JAX's primitives ignore errors from `__jax_array__`, and next quote the argument that they refuse.
        return self.__array__() if _asker() == _JAX_PRIMITIVES else repr(self)

    def __repr__(self) -> str:
        return f"<{self.describe()}: {self.type}>"
