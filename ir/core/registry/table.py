"""The table of ops by name. Nodes hold their op itself, so changing the table never changes a graph.

Custom ops have a namespace of their own, so that a new built-in op cannot break a program or a file that has a
custom one of that name.
"""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from ir.core.origins import users_frame
from ir.core.registry import plugins
from ir.errors import DefinitionError, GraphError, suggest

if TYPE_CHECKING:
    from ir.core.registry.op import Op

SomeOp = TypeVar("SomeOp", bound="Op")

CUSTOM_PREFIX = "custom."
UNNAMED_PREFIX = "wrap:"
"""Starts the name of an op that is in no table."""

_built_in: dict[str, Op] = {}
_functions: dict[str, Op] = {}
_unscoped: ChainMap[str, Op] = ChainMap()
_scoped: ContextVar[ChainMap[str, Op] | None] = ContextVar("custom_ops", default=None)


def _custom() -> ChainMap[str, Op]:
    scoped = _scoped.get()
    return _unscoped if scoped is None else scoped


def register(op: SomeOp) -> SomeOp:
    """Adds an op. The name of a custom one must be free in the innermost scope, unless its code runs again."""
    table = _custom().maps[0] if op.is_custom else _built_in
    op.site = _site() if op.is_custom else None
    if op.qualified_name in table and (op.site is None or table[op.qualified_name].site != op.site):
        raise DefinitionError(
            f"an op named {op.name!r} is already registered; choose another name,"
            " or redefine it inside `with ir.op_scope():`"
        )
    table[op.qualified_name] = op
    if not op.is_custom:
        _functions[op.function_name] = op
    return op


def _site() -> str | None:
    """Gives the user's line that is running. All of a notebook is one, since a cell's file changes with each edit."""
    if (frame := users_frame()) is None:
        return None
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if "__file__" in frame.f_globals else "a cell"


def is_built_in(name: str) -> bool:
    return name in _built_in


def lookup(qualified_name: str) -> Op:
    """The op that files call by this name: "Add", or "custom.Scale"."""
    if op := _built_in.get(qualified_name) or _custom().get(qualified_name):
        return op
    name = qualified_name.removeprefix(CUSTOM_PREFIX)
    if name.startswith(UNNAMED_PREFIX):
        raise GraphError(
            f"the op {name!r} is a Python function, which no file can hold; make it with lower.wrap(fn, name=...), both"
            " before saving and before loading, and pass it only plain values in tuples, lists and dicts"
        )
    if name != qualified_name:
        plugins.load_installed()
        if op := _custom().get(qualified_name):
            return op
    if name == qualified_name:
        raise GraphError(f"there is no op named {name!r}{suggest(name, (op.name for op in all_ops()))}")
    raise GraphError(
        f"the custom op {name!r} is not registered; call lower.register_op for it first,"
        " or name the module that does so with --plugin"
    )


def find(name: str) -> Op:
    """The op that a user means by a name: their own if they have one, else the built-in one."""
    if CUSTOM_PREFIX + name not in _custom():
        plugins.load_installed()
    return _custom().get(CUSTOM_PREFIX + name) or lookup(name)


def find_function(function_name: str) -> Op | None:
    """The built-in op that `ir.ops` and the methods of nodes call by this name."""
    return _functions.get(function_name)


def all_ops() -> list[Op]:
    return sorted([*_built_in.values(), *_custom().values()], key=lambda op: (op.is_custom, op.name))


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """Custom ops registered inside the block may reuse a taken name, and are forgotten at its end."""
    token = _scoped.set(_custom().new_child())
    try:
        yield
    finally:
        _scoped.reset(token)
