"""`lower.wrap`: any JAX function over pytrees as a node, with no definition."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry import table
from ir.core.registry.operation import Attrs, Effect, attribute_key
from ir.custom.op import CustomOp, require_free_name
from ir.custom.padding import Padding, with_padding
from ir.errors import DefinitionError, GraphError, UnsupportedError, brief, count
from ir.execution.walk import Walk
from ir.types import SCALAR_OF_DTYPE, ArrayType, TupleType, Type
from ir.values import TypedValue, Value
from ir.values.host import store_value, to_host
from lower.custom import tracing
from lower.custom.inner_checks import with_status
from lower.custom.witness import Witness
from lower.lowering.walk import JaxWalk
from lower.runtime.status import CheckTable, collecting_table

_SIGNATURES_KEPT = 256
_OPERAND = ("operand",)
_serials = itertools.count(1)


def wrap(
    fn: Callable[..., Any],
    /,
    *bound: Any,
    name: str | None = None,
    parameters: str | None = None,
    padding: Padding = None,
) -> WrappedOp:
    """A JAX function, or a Flax or Equinox module, as a function of nodes that adds one node to their graph.

    Its arguments are pytrees in which nodes and arrays are operands, and all else is static. It gives the
    function's own pytree, of nodes.

    Args:
        bound: leading arguments, such as the variables for a Flax module's `apply`.
        name: registers the op. A saved graph loads wherever the same function is wrapped under the same name.
        parameters: makes the arrays in `fn` and `bound` parameters of the graph, whose names start with this,
            so that `grad` reaches them. By default they are constants.
        padding: as for `register_op`.
    """
    if not callable(fn):
        raise DefinitionError(f"lower.wrap: expected a function or a module, got {brief(fn)}")
    if name is None:
        return with_padding(WrappedOp(_unregistered_name(fn), (fn, *bound), parameters), padding)
    require_free_name(name)
    return table.register(with_padding(WrappedOp(name, (fn, *bound), parameters), padding))


def _unregistered_name(fn: Any) -> str:
    label = re.sub(r"\W", "", getattr(fn, "__name__", type(fn).__name__))
    return f"{table.UNNAMED_PREFIX}{label}:{next(_serials)}"


class WrappedOp(CustomOp):
    """Its operands are the first `held` of its own arrays, and then those that `arguments` has places for."""

    def __init__(self, name: str, held: tuple[Any, ...], prefix: str | None, layout: Any = None) -> None:
        super().__init__(
            name,
            (inspect.isfunction(held[0]) and inspect.getdoc(held[0])) or "A JAX function.",
            effects=self._effects_now,
        )
        self._checks = CheckTable()
        """Those of the compiled functions that it calls. Checking a node's type fills this."""
        self._held, self._prefix = held, prefix
        self._layout = layout
        """The tree and the static leaves of arguments that no attribute can describe."""
        paths, self._tree = jax.tree.flatten_with_path(held)
        self._leaves = [leaf for _, leaf in paths]
        self._names = {i: self._parameter_name(path) for i, (path, leaf) in enumerate(paths) if _is_array(leaf)}
        self._variants: dict[Hashable, WrappedOp] = {}
        self._witness = Witness("wrap the function again")
        self._jitted = functools.lru_cache(_SIGNATURES_KEPT)(self._jit)
        self.rules.update(
            numpy=functools.partial(self._run, tracing.run), jax=functools.partial(self._run, tracing.trace)
        )

    def _effects_now(self, node: Node) -> Effect:
        return Effect.FAILS if self._checks.messages else Effect.PURE

    def _parameter_name(self, path: Sequence[Any]) -> str:
        has_one_holder = sum(any(map(_is_array, jax.tree.leaves(item))) for item in self._held) == 1
        keys = [jax.tree_util.keystr((key,), simple=True) for key in path[has_one_holder:]]
        return ".".join(filter(None, [self._prefix, *keys]))

    @functools.cached_property
    def _stored(self) -> dict[str, TypedValue]:
        return {name: _store(self._leaves[i]) for i, name in self._names.items()}

    def restore(self, parameters: Mapping[str, Any]) -> Any:
        """The module with these values for its parameters, or the bound argument, or a tuple of several of those."""
        leaves = [parameters.get(self._names[i], x) if i in self._names else x for i, x in enumerate(self._leaves)]
        fn, *bound = jax.tree.unflatten(self._tree, leaves)
        return fn if not bound else bound[0] if len(bound) == 1 else tuple(bound)

    def signature(self) -> str:
        return "[operands]"

    def defaults(self) -> Attrs:
        return {"arguments": None, "held": 0}

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        operands: list[Any] = []
        args, keywords = (
            tuple(map(_with_own_classes, args)),
            {name: _with_own_classes(x) for name, x in keywords.items()},
        )
        op, arguments = self, _describe((args, keywords), operands)
        if arguments is None:
            op, operands = self._variant(args, keywords)
        elif arguments == _describe((tuple(operands), {}), []):
            arguments = None
        graph = self.graph_for(operands)
        with graph.atomically():
            nodes = [
                *self._held_nodes(graph),
                *(x if isinstance(x, Node) else graph.constant(_store(x)) for x in operands),
            ]
            node = graph.apply(op, nodes, {"arguments": arguments, "held": len(self._names)})
            types, tree = op._outline([operand.type for operand in node.operands], node.attrs)
            return tree.unflatten([node] if len(types) == 1 else list(node))

    def _held_nodes(self, graph: Graph) -> Iterator[Node]:
        for name, stored in self._stored.items():
            if self._prefix is None:
                yield graph.constant(stored)
            else:
                yield graph.parameter(name, stored, trainable=next(stored.type.leaves()).scalar.is_inexact)

    def _variant(self, args: Any, keywords: Any) -> tuple[WrappedOp, list[Any]]:
        """An unregistered op for arguments that a file could not describe, and their operands."""
        leaves, tree = jax.tree.flatten((args, keywords))
        static = [_OPERAND if _is_operand(leaf) else leaf for leaf in leaves]
        key = tree, tuple(attribute_key(x) if isinstance(x, int | float | str) else id(x) for x in static)
        if key not in self._variants:
            self._variants[key] = WrappedOp(_unregistered_name(self._held[0]), self._held, self._prefix, (tree, static))
            if "padding" in self.rules:
                self._variants[key].rule("padding")(self.rules["padding"])
        return self._variants[key], list(filter(_is_operand, leaves))

    def check(self, graph: Graph, operands: Sequence[Node], attrs: Attrs) -> tuple[dict[str, Any], Type]:
        stored = {**self.defaults(), **attrs}
        if len(stored) > 2:
            raise GraphError(f"a wrapped function has no attributes, got {list(attrs)}; call it with its keywords")
        if stored["held"] not in (0, len(self._names)):
            raise GraphError(
                f"expected a function with {stored['held']} arrays, got {count(len(self._names), 'array')}"
            )
        types, _ = self._outline([operand.type for operand in operands], stored)
        return stored, types[0] if len(types) == 1 else TupleType(tuple(types))

    def _outline(self, types: Sequence[Type], attrs: Attrs) -> tuple[list[ArrayType], Any]:
        return tracing.evaluate_abstractly(self.name, self._function(types, attrs), types)

    def _function(self, types: Sequence[Type], attrs: Attrs) -> Callable[..., Any]:
        structures = tuple(of.map(lambda _: None, lambda scalar: scalar) for of in types)
        return self._jitted(structures, attrs["held"], attrs["arguments"], attribute_key(attrs["arguments"]))

    def _jit(self, types: Sequence[Type], held: int, arguments: Any, _key: Hashable) -> Callable[..., Any]:
        def wrapped(*operands: Value) -> Any:
            values = map(to_host, operands, types)
            leaves = [next(values) if held and i in self._names else leaf for i, leaf in enumerate(self._leaves)]
            fn, *bound = jax.tree.unflatten(self._tree, leaves)
            if self._layout is not None:
                tree, static = self._layout
                args, keywords = tree.unflatten([next(values) if leaf is _OPERAND else leaf for leaf in static])
            else:
                args, keywords = (tuple(values), {}) if arguments is None else _rebuild(arguments, values)
            with collecting_table(self._checks):
                result = fn(*bound, *args, **keywords)
            self._require_fixed_keys(leaves, (fn, *bound))
            return result

        return jax.jit(self._witness.watching(wrapped))

    def _require_fixed_keys(self, before: Sequence[Any], held: Any) -> None:
        """A module that counts its own draws would start from the same count in every run."""
        paths, _ = jax.tree.flatten_with_path(held)
        keys = [path for path, leaf in paths if _is_key(leaf)] if len(paths) == len(before) else []
        changed = [path for (path, leaf), old in zip(paths, before, strict=False) if leaf is not old]
        if drawing := [path for path in changed if any(key[:-2] == path[:-2] for key in keys)]:
            path = drawing[0]
            raise UnsupportedError(
                f"{self.name} draws from a key of its own ({jax.tree_util.keystr(path[1:])} changes), so every run"
                " would draw the same; put the module in evaluation mode, or give it a key that is an operand,"
                " such as jax.random.wrap_key_data of an ops.random(u32[2]) node"
            )

    def _run(self, engine: Callable[..., list[Any]], walk: Walk, /, *operands: Value, **attrs: Any) -> Value:
        types = walk.operand_types
        function, has_checks = self._function(types, attrs), Effect.FAILS in walk.node.effects
        arrays = engine(walk.where(), with_status(function) if has_checks else function, operands, types)
        if has_checks:
            self._take_status(walk, arrays.pop())
        if (found := [tracing.type_of(array, self.name) for array in arrays]) != list(walk.type.leaves()):
            raise DefinitionError(
                f"{walk.where()}: the function gave {walk.type} when the node was added, but now gives {found};"
                " if jax_enable_x64 has changed since, build the graph again"
            )
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    def _take_status(self, walk: Walk, status: jax.Array) -> None:
        if not isinstance(walk, JaxWalk):
            self._checks.raise_if_failed(status)
        elif (table := walk.lowering.checks) is not None:
            if not table.adopt(self._checks.messages):
                raise UnsupportedError.at(walk.culprit, 'its checks clash with others; compile with checks="off"')
            walk.lowering.has_checks = True
            walk.add_status(status)


def _with_own_classes(argument: Any) -> Any:
    """A tuple node that was made from a named tuple, a list or a dataclass reaches the function as one."""
    if isinstance(argument, Node):
        return argument if argument.form is None else argument.unpack()
    if type(argument) is dict:
        return {name: _with_own_classes(member) for name, member in argument.items()}
    return type(argument)(map(_with_own_classes, argument)) if type(argument) in (tuple, list) else argument


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | jax.Array) and leaf.dtype in SCALAR_OF_DTYPE


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _is_operand(leaf: Any) -> bool:
    return isinstance(leaf, Node) or _is_array(leaf)


def _store(array: Any) -> TypedValue:
    """With x64 off, JAX reads float64 data as float32. Integers that would change are refused."""
    scalar = SCALAR_OF_DTYPE[jax.dtypes.canonicalize_dtype(array.dtype)]
    return store_value(array, ArrayType(array.shape, scalar), "an array of a wrapped function")


def _describe(tree: Any, operands: list[Any]) -> Any:
    """The tree as an attribute, or None if it holds more than plain containers and values. Collects its operands."""
    if _is_operand(tree):
        operands.append(tree)
        return _OPERAND
    if tree is None or type(tree) in (bool, int, float, str):
        return "value", tree
    if type(tree) is dict and all(type(key) is str for key in tree):
        head, members = ("dict", tuple(tree)), list(tree.values())
    elif type(tree) in (tuple, list):
        head, members = (type(tree).__name__, ()), tree
    else:
        return None
    described = [_describe(member, operands) for member in members]
    return None if None in described else (*head, *described)


def _rebuild(description: Any, operands: Iterator[Value]) -> Any:
    kind, *rest = description
    if kind in ("operand", "value"):
        return rest[0] if rest else next(operands)
    members = [_rebuild(member, operands) for member in rest[1:]]
    return dict(zip(rest[0], members, strict=True)) if kind == "dict" else members if kind == "list" else tuple(members)
