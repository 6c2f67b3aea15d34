"""Noticing that a user's function has changed, through a variable that it closes over, say.

JAX traces it again for each new size, so one graph would otherwise compute two different things.
"""

import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

from ir.errors import DefinitionError
from lower.kernels.reducing import has_options
from lower.runtime import x64


class Witness:
    """Keeps the first trace of one op's function, and repeats it before each later one."""

    def __init__(self, advice: str) -> None:
        self._advice = advice
        self._first: tuple[Callable[[], list[Any]], list[Any]] | None = None

    def watching(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, to be traced by `jax.jit`."""

        @functools.wraps(function)
        def watched(*operands: Any) -> Any:
            if self._first is None:
                shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), operands)
                trace = functools.partial(_traced, function, shapes, x64.is_enabled())
                self._first = trace, trace()
            elif self._first[0]() != self._first[1]:
                raise DefinitionError(
                    "the function computes something else than when it was first used, so it reads a variable that"
                    f" has changed; make that an operand, or {self._advice}"
                )
            return function(*operands)

        return watched


def _traced(function: Callable[..., Any], shapes: Any, has_x64: bool) -> list[Any]:
    with jax.enable_x64(has_x64), has_options(False):  # Which a compiled function inside it reads.
        closed = jax.make_jaxpr(lambda *operands: function(*operands))(*shapes)  # A new function misses JAX's cache.
    return [*map(_digest, closed.consts), *_outline(closed.jaxpr)]


def _outline(jaxpr: Any) -> Iterator[Any]:
    """The primitives and the numbers in them. Their other parameters depend on the caller's settings."""
    checked = {id(atom) for equation in jaxpr.eqns if equation.primitive.name == "check" for atom in equation.invars}
    for equation in jaxpr.eqns:
        if not checked.isdisjoint(map(id, equation.outvars)):  # `checkify` gives each trace of a check a new number.
            continue
        yield equation.primitive.name, [item for item in jax.tree.leaves(equation.params) if isinstance(item, int)]
        yield from _literals(equation.invars)
        for inner in core.jaxprs_in_params(equation.params):
            yield from _outline(inner)
    yield from _literals(jaxpr.outvars)


def _literals(atoms: Any) -> Iterator[int | None]:
    return (_digest(atom.val) for atom in atoms if isinstance(atom, core.Literal))


def _digest(value: Any) -> int | None:
    if isinstance(value, jax.core.Tracer):
        return None
    is_key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
    return zlib.crc32(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
