"""Branches and loops. A body comes as a function from a list of inputs to a list of results."""

from collections.abc import Callable, Sequence
from typing import Any

from ir import ops
from ir.core.node import Node
from ir.formats.torch.table import Site, name_of, require, translates
from ir.transforms.batching import vmap
from ir.types import bit, i64

Body = Callable[[Sequence[Any]], list[Any]]


def _nodes(site: Site, values: Sequence[Any]) -> tuple[Node, ...]:
    """Python's integers are `i64`, and a value that could not be translated is nothing."""
    require(all(each is not NotImplemented for each in values), "its body could not be translated")
    return tuple(each if isinstance(each, Node) else site.cast(each, i64) for each in values)


@translates("higher_order::cond")
def _cond(site: Site, condition: Any, if_true: Body, if_false: Body, operands: Sequence[Any]) -> tuple[Node, ...]:
    branches = [lambda body=body: _nodes(site, body(operands)) for body in (if_true, if_false)]
    return tuple(ops.cond(site.cast(condition, bit).reshape([]), *branches))


@translates("higher_order::while_loop")
def _while_loop(
    site: Site, condition: Body, body: Body, state: Sequence[Any], others: Sequence[Any]
) -> tuple[Node, ...]:
    def is_running(state: Node) -> Node:
        return site.cast(_nodes(site, condition([*state, *others]))[0], bit).reshape([])

    def step(state: Node) -> tuple[Node, ...]:
        return _nodes(site, body([*state, *others]))

    return tuple(ops.while_loop(is_running, step, _nodes(site, state), max_steps=site.max_steps))


@translates("higher_order::scan")
def _scan(
    site: Site, body: Body, first: Sequence[Node], rows: Sequence[Node], others: Sequence[Any]
) -> tuple[Node, ...]:
    def step(state: Node, row: Node) -> tuple[Any, Any]:
        results = _nodes(site, body([*state, *row, *others]))
        return results[: len(first)], results[len(first) :]

    last, outputs = ops.iterate(step, tuple(first), ops.zip([each.array_to_vector() for each in rows]))
    return *last, *(each.vector_to_array() for each in outputs.unzip())


@translates("higher_order::map_impl")
def _map(site: Site, body: Body, rows: Sequence[Node], others: Sequence[Any]) -> Any:
    return vmap(lambda *row: _nodes(site, body([*row, *others])))(*rows)


@translates("higher_order::with_effects")
def _with_effects(site: Site, token: Any, op: Any, *args: Any, **keywords: Any) -> tuple[Any, ...]:
    require(name_of(op) == "_linalg_check_errors", f"{name_of(op)} has a side effect, which is not supported")
    return token, None
