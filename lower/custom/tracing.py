"""Tracing a user's JAX function as their own `jax.jit` would: to find its types, to lower it, or to run it."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import export, lax

from ir.custom.functions import describe_failure
from ir.custom.probing import generalize
from ir.errors import DefinitionError, GraphError, UnsupportedError
from ir.types import SCALAR_OF_DTYPE, ArrayType, Dim, TupleType, Type, as_dim, is_size
from ir.types.dimensions import dims_of
from ir.types.formulas import Formula
from ir.values import Array, Value, Wide, build_value, map_arrays
from lower.runtime import x64


def _needs_x64(types: Iterable[Type]) -> bool:
    return x64.is_enabled_by_user() or any(of.needs_x64 for of in types)


def type_of(array: Any, name: str, dim_of: Callable[[Any], Dim] = as_dim) -> ArrayType:
    if array.dtype not in SCALAR_OF_DTYPE:
        raise UnsupportedError(f"{name} gives an array of {array.dtype}, which graphs cannot hold")
    return ArrayType(tuple(map(dim_of, array.shape)), SCALAR_OF_DTYPE[array.dtype])


def evaluate_abstractly(
    name: str, function: Callable[..., Any], types: Sequence[Type], declared: Sequence[Type] = ()
) -> tuple[list[ArrayType], Any]:
    """The types of the arrays that the function gives, and their tree. `declared` are results known to be wanted."""

    def infer(types: Sequence[Type]) -> tuple[Type, Any]:
        try:
            # Only shapes leave this scope, so it is safe under a caller's transform.
            with jax.enable_x64(_needs_x64([*types, *declared])):
                return _infer(name, function, types)
        except (DefinitionError, UnsupportedError):
            raise
        except Exception as error:
            raise GraphError(f"the kernel fails on these operands: {describe_failure(error)}") from error

    try:
        result, tree = infer(types)
    except GraphError:
        if all(of.is_concrete for of in types):
            raise
        result, tree = generalize(infer, types)
    return list(result.leaves()), tree


def _infer(name: str, function: Callable[..., Any], types: Sequence[Type]) -> tuple[Type, Any]:
    symbols: dict[Dim, str] = {dim: f"n{i}" for i, dim in enumerate(dims_of(types)) if isinstance(dim, Formula)}
    names = {symbol: dim for dim, symbol in symbols.items()}
    scope, fresh = export.SymbolicScope(), itertools.count()

    def size_of(dim: Dim) -> Any:
        if is_size(dim):
            return dim
        return export.symbolic_shape(f"u{next(fresh)}" if dim is None else symbols[dim], scope=scope)[0]

    def make_leaf(leaf: ArrayType) -> Value:
        array = jax.ShapeDtypeStruct(tuple(map(size_of, leaf.shape)), leaf.scalar.dtype)
        return Wide(array, array, leaf.scalar.is_signed) if leaf.scalar.is_wide else array

    def dim_of(size: Any) -> Dim:
        if not export.is_symbolic_dim(size):
            return int(size)
        is_exported = all(of.is_concrete for of in types)  # Then the symbols are the export's own, and stay.
        return as_dim(size) if is_exported else names.get(str(size))

    arrays, tree = jax.tree.flatten(jax.eval_shape(function, *(build_value(of, make_leaf) for of in types)))
    return TupleType(tuple(type_of(array, name, dim_of) for array in arrays)), tree


def trace(where: str, function: Callable[..., Any], operands: Sequence[Value], types: Sequence[Type]) -> list[Array]:
    """The function's arrays, inside a program. `types` are those of the operands and of the result."""
    # Only a direct call widens, and no transform follows one, so leaving x64 here is safe.
    narrows = x64.is_enabled() and not _needs_x64(types)
    with _blaming(where), jax.enable_x64(False) if narrows else contextlib.nullcontext():
        arrays = jax.tree.leaves(function(*operands))
    # A weakly typed result would take on the dtype of whatever it met next.
    return [lax.convert_element_type(array, array.dtype) for array in arrays]


def run(where: str, function: Callable[..., Any], operands: Sequence[Value], types: Sequence[Type]) -> list[Array]:
    """The function's arrays for concrete operands, as NumPy's, even while a caller's transform is tracing."""
    with _blaming(where), jax.core.eval_context(), jax.enable_x64(_needs_x64(types)):
        arrays = jax.tree.leaves(function(*map_arrays(np.asarray, tuple(operands))))
        jax.effects_barrier()
        return [np.asarray(array) for array in arrays]


@contextlib.contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except (UnsupportedError, RecursionError):
        raise
    except DefinitionError as error:
        raise DefinitionError(f"{where}: {error}") from None
    except Exception as error:
        raise DefinitionError(f"{where}: the kernel fails: {describe_failure(error)}") from error
